"""The size of a text for an agent: its estimated tokens, and truncation."""


def count_tokens(text: str) -> int:
    """One token for every 3.5 bytes of UTF-8: a little high for prose, and about right for code and CJK."""
    return (len(text.encode(errors="replace")) * 2 + 6) // 7


def convert_tokens_to_bytes(token_count: int) -> int:
    """The most bytes of UTF-8 that `count_tokens` counts as `token_count`."""
    return token_count * 7 // 2


def truncate_text(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
