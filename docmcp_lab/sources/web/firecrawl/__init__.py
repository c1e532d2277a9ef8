"""Reads websites through Firecrawl."""
