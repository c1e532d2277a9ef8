"""Writes indexes. An export that only opens its own does not contain this package."""
