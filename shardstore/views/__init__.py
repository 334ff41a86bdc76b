"""Map-style datasets over a store. They use NumPy only, and any randomness is a hash of (seed, epoch, index)."""
