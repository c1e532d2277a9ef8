"""Readers that convert documentation sources to pages."""
