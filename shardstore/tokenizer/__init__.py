"""Turn text into ids. Start at base.py for the interface, and at load.py for how a tokenizer is found.

kinds/       has a class for each library that can define a tokenizer's ids. That library is called the *reference*.
published/   reads the files in which models publish their tokenizers.
engines/     encodes many texts at once, with the native engine wherever it is sure to give the reference's ids.
"""
