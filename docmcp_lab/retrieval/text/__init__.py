"""Chunkers, the tokenizer and language detection."""
