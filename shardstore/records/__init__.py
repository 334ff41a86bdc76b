"""What travels from an input to a shard: a `DocumentBatch`, with its `Origins` and, once encoded, its `TokenBatch`."""
