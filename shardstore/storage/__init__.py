"""Bytes by name. Nothing here knows of tokens, and all reading and publishing of a store's files goes through here."""
