"""Converts the documents of a directory or a website to pages, and skips those that are unchanged."""
