"""The prefixes that an embedding model expects before a query and before a document."""

import re
from pathlib import Path
from typing import Any

# These families were trained with prefixes that their configuration files omit.
_PROMPTS_BY_PATTERN = {
    r"(?<![a-z0-9])e5-(small|base|large)(?!.*instruct)": {"query": "query: ", "document": "passage: "},
    r"nomic-embed-text|modernbert-embed": {"query": "search_query: ", "document": "search_document: "},
}


def infer_family_prompts(name: str, directory: Path | None = None) -> dict[str, str]:
    """The prefixes of the family that `name` or the title of the model card refers to, if any."""
    card = ""
    if directory and (card_path := directory / "README.md").is_file():
        card = card_path.read_text("utf-8", errors="replace")
    for label in (name, *re.findall(r"(?m)^# (.+)", card)[:1]):
        for pattern, prompts in _PROMPTS_BY_PATTERN.items():
            if re.search(pattern, re.sub(r"[\W_]+", "-", label.lower())):
                return prompts
    return {}


def get_model_prompts(model: Any, name: str = "") -> dict[str, str]:
    """The prefixes in a sentence-transformers model's configuration, or else those of `name`'s family."""
    prompts = model.prompts
    default = prompts.get(model.default_prompt_name) or ""
    document = next((prompts[key] for key in ("document", "passage", "corpus") if prompts.get(key)), default)
    query = prompts.get("query") or default
    if name and not query and not document:
        directory = Path(getattr(model.tokenizer, "name_or_path", name))
        return {"query": "", "document": ""} | infer_family_prompts(name, directory)
    return {"query": query, "document": document}
