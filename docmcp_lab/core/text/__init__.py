"""Decoding, Markdown structure, token counts and near-duplicate detection."""
