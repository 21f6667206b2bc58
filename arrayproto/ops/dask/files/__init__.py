"""Arrays that need not fit in memory: reading and writing them a chunk at a time."""
