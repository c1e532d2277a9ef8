"""Records, the SQLite store, caches, settings and errors."""
