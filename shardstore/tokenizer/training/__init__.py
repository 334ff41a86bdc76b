"""Train a tokenizer: byte-level BPE on the native engine, or BERT's WordPiece in `tokenizers`."""
