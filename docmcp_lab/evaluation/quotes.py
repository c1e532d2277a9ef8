"""Whether replies hold the quotes of a query's labels."""

import json
import re
from collections.abc import Iterable, Sequence

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.text.tokens import convert_tokens_to_bytes
from docmcp_lab.evaluation.answers import holds, holds_answer
from docmcp_lab.evaluation.queries.query_set import LabelledQuery

# Every comparison with quotes measures these budgets, and the leaderboard shows the last two.
ANSWER_BUDGETS = (500, 1000, 1120, 2000)
LEADERBOARD_BUDGETS = ANSWER_BUDGETS[-2:]
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


def collect_quotes(queries: Iterable[LabelledQuery], store: Store) -> tuple[list[list[str]], list[str]]:
    """Return each query's quotes, and the ids of the queries with a quote that is not on its page."""
    quotes, stale_ids = [], []
    for query in queries:
        labels = [label for label in query.relevant if label.quote]
        current = [
            label.quote
            for label in labels
            if (page := store.get_page(label.page)) and holds(page.markdown, label.quote)
        ]
        quotes.append(current)
        if len(current) < len(labels):
            stale_ids.append(query.id)
    return quotes, stale_ids


def require_quotes(measure: str, quotes: Sequence[Sequence[str]]) -> None:
    if not any(quotes):
        raise InputError(
            f"{measure} looks for a label's quote in the reply, but no label has a quote from its page. "
            "Add a `quote` to the labels, or use a ranking measure such as nDCG@10."
        )


def score_reply(reply: str, quotes: Sequence[str], max_tokens: int) -> bool:
    """Whether the first `max_tokens` of `reply`, at 3.5 bytes each, hold one of `quotes`."""
    text = reply.encode(errors="replace")[: convert_tokens_to_bytes(max_tokens)].decode(errors="ignore")
    if text.lstrip().startswith(("[", "{")):
        # An agent reads through JSON's escapes, in which "\nThe" would otherwise be the word "nthe".
        text = _JSON_ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), text)
    return holds_answer(text, quotes)
