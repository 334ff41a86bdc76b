"""Bits per byte, and the work around tokenizers that reads a corpus: training and comparing them."""
