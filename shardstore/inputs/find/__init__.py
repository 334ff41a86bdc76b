"""From what the user named to a list of sources. Start at find.py."""
