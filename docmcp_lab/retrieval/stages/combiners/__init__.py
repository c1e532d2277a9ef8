"""Stages that take several input rankings."""
