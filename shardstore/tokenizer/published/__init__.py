"""Load a tokenizer as a model publishes it: a vocabulary in one of several files, and a configuration in others."""
