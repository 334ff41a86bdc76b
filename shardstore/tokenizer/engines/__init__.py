"""Encode many texts at once, with the ids that the reference gives: the library that defines the tokenizer.

`engine.py` is the way in. It sends texts to `native.py` where that is sure to be right, and the rest to
`reference.py`. The `from_...` modules read one library's tokenizers into the native engine's tables.
"""
