"""A reader for each format of input. detect.py tells which one a file has."""
