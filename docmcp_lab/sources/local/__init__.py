"""Readers of local files and directories."""
