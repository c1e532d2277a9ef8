"""Query sets, their file formats and qrels."""
