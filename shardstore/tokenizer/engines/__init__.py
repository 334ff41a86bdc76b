"""Encode many texts at once, with the ids that the tokenizer's own library gives."""
