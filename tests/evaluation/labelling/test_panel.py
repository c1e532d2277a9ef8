import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ipywidgets
import pytest

from docmcp_lab import bm25, llm_filter
from docmcp_lab.core.errors import InputError
from docmcp_lab.core.storage.search_log import SearchLog
from docmcp_lab.evaluation.labelling.label_file import LabelFile
from docmcp_lab.evaluation.labelling.session import Session
from docmcp_lab.evaluation.queries.files import load_queries
from docmcp_lab.evaluation.queries.query_set import Label, LabelledQuery, QuerySet

RETRIES, WORKERS = "manual/guide/retries.md", "manual/guide/workers.md"
BACKOFF = "backoff between attempts of a worker"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my labels é.jsonl"


def walk_widgets(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from walk_widgets(child)


def get_html(widget):
    return "".join(child.value for child in walk_widgets(widget) if isinstance(child, ipywidgets.HTML))


def get_cards(panel):
    return [child for child in walk_widgets(panel) if "docmcp-card" in child._dom_classes]


def find_button(panel, name, page=None):
    scope = next(card for card in get_cards(panel) if f"<summary>{page}" in get_html(card)) if page else panel
    return next(child for child in walk_widgets(scope) if getattr(child, "description", "") == name)


def find_text_box(panel, placeholder):
    return next(child for child in walk_widgets(panel) if placeholder in getattr(child, "placeholder", ""))


def enter_text(panel, placeholder, text):
    """Send what the browser sends: the Enter key, then the value."""
    box = find_text_box(panel, placeholder)
    box._handle_custom_msg({"event": "submit"}, [])
    box.value = text


def get_grades(query):
    return {label.page: (label.grade, label.by) for label in query.labels}


def test_a_click_is_saved_and_a_second_click_deletes_the_label(indexed_lab, path):
    panel = indexed_lab.label(path)
    enter_text(panel, "new query", BACKOFF)
    assert [query.text for query in load_queries(path)] == [BACKOFF]
    find_button(panel, "Answers", RETRIES).click()
    find_button(panel, "No", WORKERS).click()
    assert get_grades(load_queries(path)[0]) == {RETRIES: (2, "person"), WORKERS: (0, "person")}
    assert find_button(panel, "Remove").disabled and find_button(panel, "Unanswerable").disabled
    find_button(panel, "Answers", RETRIES).click()
    find_button(panel, "Unanswerable").click()
    assert panel.queries[0].unanswerable
    find_button(panel, "Helps", WORKERS).click()
    assert get_grades(panel.queries[0]) == {WORKERS: (1, "person")} and not panel.queries[0].tags


def test_double_click_grades_once_and_removes_one_query(indexed_lab, path, monkeypatch):
    monkeypatch.setattr("docmcp_lab.evaluation.labelling.panel.DOUBLE_CLICK_SECONDS", 3600)
    panel = indexed_lab.label(["typo", "other typo"], path, pipelines=[bm25()])
    for _ in range(2):
        find_button(panel, "Remove").click()
    enter_text(panel, "new query", BACKOFF)
    for _ in range(2):
        find_button(panel, "Answers", RETRIES).click()
    assert [get_grades(query) for query in panel.queries] == [{}, {RETRIES: (2, "person")}]
    assert "undo this query's grades" in find_button(panel, "Remove").tooltip


def test_edited_query_keeps_its_id_and_labels_and_is_not_added_again(indexed_lab, path):
    panel = indexed_lab.label(["jiter backoff", "cron"], path, pipelines=[bm25()])
    find_button(panel, "Answers", RETRIES).click()
    original = panel.queries[0]
    find_button(panel, "Edit").click()
    enter_text(panel, "Edit", "cron")
    assert "already exists" in get_html(panel)
    enter_text(panel, "Edit", "jitter backoff")
    reopened = indexed_lab.label(["jiter backoff", "cron"], path, pipelines=[bm25()])
    assert reopened.queries[0] == replace(original, text="jitter backoff") and len(reopened.queries) == 2


def test_a_page_outside_the_pool_can_be_found_and_stays_visible(indexed_lab, path):
    panel = indexed_lab.label(["zebra", "typo"], path, pipelines=[bm25()])
    assert "No page matches" in get_html(panel)
    for search, page in (("jitter", RETRIES), ("guide/workers", WORKERS)):
        enter_text(panel, "missing", search)
        find_button(panel, "Answers", page).click()
    find_button(panel, "Back to the pool").click()
    assert len(get_cards(panel)) == 2
    find_button(panel, "Next ›").click()
    find_button(panel, "Remove").click()
    assert [query.text for query in panel.queries] == ["zebra"]


def test_queries_are_ordered_by_disagreement_with_resolved_ones_last(indexed_lab, path):
    done = LabelledQuery("done", "jitter", (Label(RETRIES, 2, "person"),))
    pipelines = {"text": bm25().top(1), "titles": bm25(over="titles").top(1)}
    session = Session(indexed_lab.engine, [done, "kubernetes", "cron"], path, pipelines=pipelines)
    assert [query.text for query in session.queue] == ["cron", "kubernetes", "jitter"]
    assert session.get_candidates(session.queue[1])[0].ranks == {"text": 1, "titles": 1}


def test_a_person_confirms_a_label_under_any_name_and_keeps_its_quote(indexed_lab, path):
    label = Label("guide/retries.md", 1, "model", "doubles")
    saved = QuerySet([LabelledQuery("7", BACKOFF, (label, Label("gone.md")), ("a",), "So.")]).save(path)
    find_button(indexed_lab.label(saved), "Answers", RETRIES).click()
    expected = replace(saved[0], labels=(Label("gone.md"), replace(label, grade=2, by="person")))
    assert list(load_queries(path)) == list(indexed_lab.label(saved).queries) == [expected]


def test_a_judge_suggests_and_never_overrides_labels(lab, llm, path):
    def select_relevant(prompt):
        return {"relevant": [int(number) for number in re.findall(r'(?m)^(\d+)\. "guide > Retries', prompt)]}

    llm.answers["Relevant"] = select_relevant
    judge = llm_filter(judge=llm.url, model="judge")
    panel = lab.label([BACKOFF], path, judge=judge)
    suggested = get_grades(panel.queries[0])
    assert len(suggested) == len(get_cards(panel)) and suggested.pop(RETRIES) == (1, "model")
    assert set(suggested.values()) == {(0, "model")}
    find_button(panel, "No", RETRIES).click()
    panel = lab.label(path, judge=judge)
    assert get_grades(panel.queries[0])[RETRIES] == (0, "person") and len(llm.requests) == 1
    enter_text(panel, "new query", "retries")
    assert get_grades(panel.queries[1])[RETRIES] == (1, "model")


def test_logged_searches_are_saved_only_once_judged(lab, path):
    log = SearchLog(lab.engine.settings.lab, enabled=True)
    log.record_search("cron", [])
    log.record_read(WORKERS)
    log.record_read("manual/deleted.md")
    panel = lab.label(path)
    assert f"{WORKERS} · read after this search" in get_html(get_cards(panel)[0]) and not path.exists()
    find_button(panel, "Answers", WORKERS).click()
    assert [(query.text, query.tags) for query in panel.queries] == [("cron", ("logged",))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mine.csv", "query,page\ncron,guide/scheduling.md\n"),
        ("queries.jsonl", '{"_id": "1", "text": "cron"}\n'),
        ("queries.jsonl", '{"id": "1", "query": "cron", "labels": [], "ticket": 7}\n'),
        ("queries.jsonl", '{"id": "1", "query": "cron", "labels": [{"page": "a", "why": "b"}]}\n'),
        ("queries.jsonl", '{"id": "1", "query": "cr'),
        ("queries.jsonl", '{"query": "cron"}\n{"query": "cron"}\n'),
    ],
)
def test_a_file_in_another_format_is_never_rewritten(indexed_lab, tmp_path, name, content):
    (source := tmp_path / name).write_text(content)
    for arguments in ([source], [QuerySet([LabelledQuery("1", "jobs")], source)], [["jobs"], source]):
        with pytest.raises(InputError, match="Give a new file"):
            indexed_lab.label(*arguments)
    assert source.read_text() == content


def test_a_table_is_labelled_into_a_new_file_even_beside_qrels(indexed_lab, tmp_path, path):
    (source := tmp_path / "mine.csv").write_text("query;page\ncron;guide/scheduling.md\n")
    find_button(indexed_lab.label(source, path), "Helps", "manual/guide/scheduling.md").click()
    assert get_grades(load_queries(path)[0]) == {"guide/scheduling.md": (1, "person")}
    (tmp_path / "qrels.txt").write_text("1 0 index.md 1\n")
    assert len(indexed_lab.label(["cron"], tmp_path / "new.jsonl").queries) == 1


def test_two_panels_on_one_file_lose_nothing(indexed_lab, path):
    pages = [page.id for page in indexed_lab.pages()]
    sessions = [Session(indexed_lab.engine, ["jobs"], path, pipelines=[bm25()]) for _ in range(2)]

    def grade_pages(session_index):
        session = sessions[session_index]
        for page in pages[session_index::2]:
            session.set_grade(session.queue[0], page, 1)
            session.set_grade(session.queue[session.add_query(f"about {page}", 1)], page, 2)

    with ThreadPoolExecutor() as pool:
        list(pool.map(grade_pages, range(2)))
    shared, *other_queries = load_queries(path)
    assert sorted(get_grades(shared)) == pages and len(other_queries) == len(pages)


def test_a_full_disk_is_shown_and_changes_nothing(indexed_lab, path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    panel = indexed_lab.label([BACKOFF], path)
    before = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", raise_disk_full)
        find_button(panel, "Answers", RETRIES).click()
    assert "is full" in get_html(panel) and path.read_bytes() == before
    assert not find_button(panel, "Answers", RETRIES).button_style
    find_button(panel, "Answers", RETRIES).click()
    assert "is full" not in get_html(panel) and panel.queries[0].relevant


WRITER_SCRIPT = """
import sys
from pathlib import Path
from docmcp_lab.evaluation.labelling.label_file import LabelFile
from docmcp_lab.evaluation.queries.query_set import LabelledQuery
file = LabelFile(Path(sys.argv[1]))
while True:
    number = len(file.read_queries())
    file.add_missing([LabelledQuery(str(number), f"query {number}")])
    print(number, flush=True)
"""


def test_a_killed_save_leaves_a_valid_file_and_no_held_lock(path):
    random_generator = random.Random(0)
    for _ in range(3):
        with subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, path], stdout=subprocess.PIPE) as writer:
            first = writer.stdout.readline()
            time.sleep(random_generator.uniform(0, 0.05))
            writer.kill()
            confirmed = int((first + writer.stdout.read()).split()[-1])
        ids = [int(query.id) for query in LabelFile(path).read_queries()]
        assert ids == list(range(len(ids))) and len(ids) > confirmed
