"""Converters from document formats to Markdown."""
