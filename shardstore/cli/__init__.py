"""Parse the command line, and print the results. Start at main.py.

Each command imports what it needs only when it runs, so that --help answers at once.
"""
