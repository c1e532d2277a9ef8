"""Search of documentation sites that are not indexed."""
