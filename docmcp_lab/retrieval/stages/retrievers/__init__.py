"""Stages that take no input ranking."""
