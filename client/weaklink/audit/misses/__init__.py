"""The objects that a detector misses, by their size and by the cause."""
