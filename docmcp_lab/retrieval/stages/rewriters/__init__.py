"""Stages that add phrasings to a query before their input runs."""
