"""Lay out a conversation as ids and a loss mask, by a chat template or by a role spec."""
