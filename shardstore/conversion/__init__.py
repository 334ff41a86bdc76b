"""Token files in, token files out, with no tokenizing: into a store, or into another trainer's layout."""
