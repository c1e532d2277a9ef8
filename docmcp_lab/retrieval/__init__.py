"""Chunkers, the tokenizer, models, stages and the engine that runs them."""
