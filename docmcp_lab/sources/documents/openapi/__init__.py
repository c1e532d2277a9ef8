"""OpenAPI 2, 3.0 and 3.1: a page for each operation and each schema."""
