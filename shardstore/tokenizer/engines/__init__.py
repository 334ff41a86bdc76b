"""Encode many texts at once, with the same ids as the *reference*, which is the library that defines the tokenizer.

Start at `engine.py`. It sends texts to `native.py` where that is sure to be right, and the rest to `reference.py`. A
text that the native engine leaves to the reference is called *unproven*. The `from_...` modules read one library's
tokenizers into the native engine's tables.
"""
