"""From raw records to checked documents. Start at parse.py."""
