"""Tokenizers as models publish them: a vocabulary in one of several files, and a configuration in several more."""
