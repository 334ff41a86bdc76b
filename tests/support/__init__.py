"""What the tests share: real text, small stores, stand-in servers and vocabularies."""
