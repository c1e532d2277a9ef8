"""Models: their records, files and runtimes."""
