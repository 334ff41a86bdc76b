"""From batches of tokens to a committed store. Nothing here knows where the tokens came from."""
