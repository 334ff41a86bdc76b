"""Run any split pattern on the native engine: parse.py reads a regular expression, and program.py compiles it."""
