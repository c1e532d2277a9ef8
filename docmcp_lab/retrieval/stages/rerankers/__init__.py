"""Stages that rescore or filter one input ranking."""
