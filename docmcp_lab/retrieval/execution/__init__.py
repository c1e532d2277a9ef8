"""What a `Retriever` does for one stage: prepare it, normalise its output and cache its results."""
