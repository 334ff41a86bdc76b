"""From inputs to a store: divide the work, tokenize it in parallel, and commit it. Start at `api.py`."""
