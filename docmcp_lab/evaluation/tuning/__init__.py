"""Choosing a pipeline on labelled queries, and scoring that choice on queries that it never saw."""
