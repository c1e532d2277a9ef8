"""Converters for PDF, office documents, EPUB and OpenAPI."""
