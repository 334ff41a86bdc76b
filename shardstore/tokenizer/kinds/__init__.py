"""One class for each library that can define a tokenizer's ids."""
