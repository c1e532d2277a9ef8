import json
import re
import socket
import threading
import zlib

import pytest

from docmcp_lab.core.errors import InputError, ModelError
from docmcp_lab.evaluation.overlap import IdfWeights, compute_term_overlap


def parse_prompt_data(prompt):
    return json.loads(prompt.partition("\n\n")[2])


def make_unique_word(text):
    """Return a word that occurs in no page."""
    return f"zz{zlib.crc32(text.encode())}"


def make_question_handler(make_question):
    def handle_prompt(prompt):
        passage = parse_prompt_data(prompt)["passage"]
        return {"question": make_question(passage), "answer": "So.", "quote": passage[:30]}

    return handle_prompt


@pytest.fixture
def generate(lab, llm):
    return lambda n, **options: lab.generate_queries(n, llm=llm.url, model="writer", **options)


def test_rare_words_count_and_common_ones_do_not():
    pages = ["queue jitter backoff", "queue backoff", "queue", "queue"]
    idf_weights = IdfWeights(pages)
    assert compute_term_overlap("the queues of zebras", pages[0]) == 0.5
    assert idf_weights.compute_overlap("queues, backoff and jitter for zebras", pages[0]) == 0 + 0.5 + 1
    assert idf_weights.find_shared_words("queues, backoff and jitter for zebras", pages[0]) == [
        "jitter",
        "backoff",
    ]


def test_questions_are_labelled_with_their_pages_and_cached(lab, llm, generate):
    llm.answers["Question"] = make_question_handler(make_unique_word)
    queries = generate(8)
    assert len({query.labels[0].page for query in queries}) == len(llm.requests) == 8
    for query in queries:
        (label,) = query.labels
        assert label.by == "model" and len(label.quote) > 20 and label.quote in lab.read(label.page)
    assert generate(8) == queries and len(llm.requests) == 8
    assert generate(8, seed=1) != queries


def test_calls_are_concurrent_and_an_invented_quote_is_not_kept(llm, generate):
    barrier = threading.Barrier(4, timeout=20)
    llm.answers["Question"] = lambda _: {"question": f"zz{barrier.wait()}", "answer": "", "quote": "Not so."}
    assert [query.labels[0].quote for query in generate(4)] == [""] * 4


def test_copies_are_reworded_or_dropped_and_replaced(llm, generate):
    unchanged_queries = []

    def reword_query(prompt):
        request = parse_prompt_data(prompt)
        assert request["copied"] and all(word in request["query"] for word in request["copied"])
        if zlib.crc32(request["query"].encode()) % 3 == 0:
            unchanged_queries.append(request["query"])
            return {"question": request["query"]}
        return {"question": make_unique_word(request["query"])}

    llm.answers = {"Question": make_question_handler(str), "Reworded": reword_query}
    queries = generate(8)
    assert unchanged_queries and queries.dropped == {"copies of their page": len(unchanged_queries)}
    assert queries.tags["reworded"] == len(queries) == 8
    assert f"8 reworded; dropped: copies of their page ({len(unchanged_queries)})" in repr(queries)
    assert "reworded" not in generate(8, max_overlap=1000).tags


def test_repeats_are_dropped_and_no_usable_question_is_an_error(llm, generate):
    llm.answers["Question"] = make_question_handler(lambda passage: "")
    with pytest.raises(ModelError, match=r"nothing to ask \(6\)"):
        generate(2)
    llm.answers["Question"] = make_question_handler(lambda passage: "zzsame")
    queries = generate(20)
    assert len(queries) == 1 and queries.dropped["repeated questions"] > 5


def test_a_run_that_fails_resumes_without_repeating_requests(llm, generate):
    llm.answers["Question"] = lambda prompt: (
        None if prompt == llm.requests[0][1] else make_question_handler(make_unique_word)(prompt)
    )
    with pytest.raises(ModelError, match="did not answer"):
        generate(6)
    llm.answers["Question"] = make_question_handler(make_unique_word)
    assert len(generate(6)) == 6 and len(llm.requests) == 7


def test_bad_arguments_send_nothing(llm, generate, monkeypatch):
    with pytest.raises(InputError, match=r"generator must be one of .* got 'other'"):
        generate(2, generator="other")
    monkeypatch.delenv("NO_SUCH_KEY", raising=False)
    with pytest.raises(ModelError, match="NO_SUCH_KEY is not set"):
        generate(2, key_env="NO_SUCH_KEY")
    assert not llm.requests


def make_ragas_handlers():
    def parse_input(prompt):
        return json.loads(re.findall(r"(?s)\ninput: (\{.*\})\nOutput:", prompt)[-1])

    def generate_question(prompt):
        context = parse_input(prompt)["context"]
        return {
            "query": make_unique_word(prompt),
            "answer": json.dumps([context] if isinstance(context, str) else context),
        }

    def map_themes(prompt):
        return {
            "mapping": {
                persona["name"]: parse_input(prompt)["themes"] for persona in parse_input(prompt)["personas"]
            }
        }

    return {
        "StringIO": lambda prompt: {"text": "Jobs wait in queues for workers."},
        "ThemesAndConcepts": lambda prompt: {"output": ["jobs"]},
        "NEROutput": lambda prompt: {
            "entities": ["Conveyor", f"Queue {len(prompt) % 3}", make_unique_word(prompt)]
        },
        "Persona": lambda prompt: {"name": "Operator", "role_description": "Runs queues."},
        "PersonaThemesMapping": map_themes,
        "ConceptCombinations": lambda prompt: {"combinations": [["jobs"]]},
        "GeneratedQueryAnswer": generate_question,
    }


def test_ragas_questions_map_back_to_pages_and_only_the_endpoint_is_called(lab, llm, generate, monkeypatch):
    hosts, resolve = set(), socket.getaddrinfo

    def resolve_loopback_only(host, *arguments, **options):
        hosts.add(host)
        return resolve(host, *arguments, **options) if host == "127.0.0.1" else []

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    llm.answers = make_ragas_handlers()
    queries = generate(6, generator="ragas")
    assert len(queries) == 6 and hosts == {"127.0.0.1"}
    assert any(len(query.labels) > 1 for query in queries)
    titles = {page.id: page.title for page in lab.pages()}
    for query in queries:
        # The mock returns the passages that ragas sent, each prefixed with its directory and title.
        shown = {
            re.match(r"(?:<.-hop>\s+)?(?:[a-z]+ > )?(.*?)(?: >|\n)", text)[1]
            for text in json.loads(query.answer)
        }
        assert {titles[label.page] for label in query.labels} == shown


def test_repeating_a_ragas_run_sends_no_request(llm, generate):
    llm.answers = make_ragas_handlers()
    expected = [query.text for query in generate(4, generator="ragas")]
    llm.answers = dict.fromkeys(llm.answers, lambda prompt: None)
    assert [query.text for query in generate(4, generator="ragas")] == expected


def test_ragas_that_finds_nothing_or_gets_no_answer_raises_model_error(llm, generate):
    llm.answers = dict.fromkeys(make_ragas_handlers(), lambda prompt: None)
    with pytest.raises(ModelError, match="did not answer"):
        generate(2, generator="ragas")
    llm.answers = make_ragas_handlers() | {
        "NEROutput": lambda prompt: {"entities": []},
        "ThemesAndConcepts": lambda prompt: {"output": []},
        "ConceptCombinations": lambda prompt: {"combinations": []},
    }
    with pytest.raises(ModelError, match="nothing to ask"):
        generate(2, generator="ragas")
