"""Read and write a store's files by name, on a disk or in a bucket. Start at base.py.

All reading and publishing of those files goes through this package, and nothing in it knows of tokens.
"""
