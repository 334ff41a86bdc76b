"""The bytes of a split's files, mapped from a disk or fetched. protocol.py says what both kinds offer."""
