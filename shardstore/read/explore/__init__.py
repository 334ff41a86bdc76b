"""Questions about a whole split. Each is answered by one pass, which scan.py spreads over the cores."""
