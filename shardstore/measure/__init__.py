"""Measure a model's bits per byte, and train or compare tokenizers on a corpus."""
