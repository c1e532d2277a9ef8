"""What is stored on disk: the SQLite store, caches and memory-mapped arrays."""
