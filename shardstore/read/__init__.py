"""A split as one stream of tokens, read through memory maps. No result depends on where the shards are cut."""
