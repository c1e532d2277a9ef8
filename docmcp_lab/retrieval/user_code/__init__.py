"""The source of the functions that users write, and the files that those read."""
