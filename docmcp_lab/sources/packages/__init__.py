"""Readers for installed packages."""
