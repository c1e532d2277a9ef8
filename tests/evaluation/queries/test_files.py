import json
import zipfile
from contextlib import suppress
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from docmcp_lab import DocmcpError
from docmcp_lab.evaluation.queries.files import load_queries
from docmcp_lab.evaluation.queries.tables import MAX_BYTES

EXPECTED = [("stop, now", {"a.md": 2, "b.md": 1}), ("Größe für Warteschlange", {"007": 1})]
CSV = 'query,page,grade\n"stop, now",a.md,2\n"stop, now",b.md,1\nGröße für Warteschlange,007,1\n'
ROWS = [("stop, now", "a.md", 2), ("stop, now", "b.md", 1), ("Größe für Warteschlange", "007", 1)]
OBJECTS = [{"query": text, "labels": grades} for text, grades in EXPECTED]
TOPICS = "1\tstop, now\n2\tGröße für Warteschlange\n"
QRELS = "1 0 a.md 2\n1 0 b.md 1\n2 0 007 1\n"
BEIR_QUERIES = "".join(json.dumps({"_id": n, "text": text}) + "\n" for n, (text, _) in enumerate(EXPECTED, 1))
BEIR_QRELS = "query-id\tcorpus-id\tscore\n1\ta.md\t2\n1\tb.md\t1\n2\t007\t1\n"


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


def read_grades(path):
    return [(query.text, {label.page: label.grade for label in query.labels}) for query in load_queries(path)]


def format_table(separator, header, rows=ROWS):
    return "".join(separator.join(map(str, row)) + "\n" for row in (header, *rows))


VALID_FILES = {
    "plain.csv": CSV,
    "bom and crlf.CSV": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac.csv": CSV.replace("\n", "\r"),
    "windows.csv": CSV.encode("cp1252"),
    "unicode text.txt": format_table("\t", ("Question", "URL", "Relevance")).encode("utf-16"),
    "semicolons.csv": "sep=;\n"
    + format_table(";", (" QUERY ", "Doc ID", "Grade (0-2)")).replace(";2", ";2,0"),
    "title.csv": "Questions\n,,\nMade by the team, in March\n" + CSV.replace("\n", "\n\n"),
    "from a chat.csv": f"```csv\n{CSV}```\n",
    "from a chat.jsonl": "\n".join(("```json", *map(json.dumps, OBJECTS), "```")),
    "two joined.csv": CSV + CSV,
    "retyped.csv": CSV.replace('"stop, now",b', '"Stop,\xa0now ",b'),
    "pandas index.csv": format_table(
        "|", ("", "query", "page", "score"), [(n, *row) for n, row in enumerate(ROWS)]
    ),
    "text once.csv": 'id,query,page,grade\nx,"stop, now",a.md,2\nx,,b.md,\ny,Größe für Warteschlange,007,yes',
    "lines.jsonl": "\n\n".join(map(json.dumps, OBJECTS)).encode("utf-16"),
    "indented.jsonl": "\n".join(json.dumps(record, indent=2) for record in OBJECTS),
    "qrels/mine.jsonl": "\n".join(map(json.dumps, OBJECTS)),
    "my qrels.csv": CSV,
    "list.json": json.dumps(OBJECTS),
    "wrapped.json": json.dumps({"queries": OBJECTS}),
    "flat.jsonl": "\n".join(json.dumps({"Question": q, "url": p, "relevant": g}) for q, p, g in ROWS),
}


@pytest.mark.parametrize("name", VALID_FILES)
def test_files_as_people_save_them(write, name):
    assert read_grades(write(name, VALID_FILES[name])) == EXPECTED


DIRECTORIES = {
    "beir": {"queries.jsonl": BEIR_QUERIES, "qrels/test.tsv": BEIR_QRELS},
    "beir without header": {"queries.jsonl": BEIR_QUERIES, "qrels/dev.tsv": BEIR_QRELS.partition("\n")[2]},
    "trec": {"topics.tsv": TOPICS, "qrels.txt": QRELS.replace(" ", "  ")},
    "trec from a spreadsheet": {
        "topics.csv": '"1";"stop, now"\n2;Größe für Warteschlange\n',
        "qrels.csv": QRELS.replace(" ", ";"),
    },
    "beir with json qrels": {
        "queries.jsonl": BEIR_QUERIES,
        "qrels/test.jsonl": "".join(
            json.dumps({"query-id": int(line[0]), "corpus-id": line.split()[2], "score": line[-1]}) + "\n"
            for line in QRELS.splitlines()
        ),
    },
    "trec with padded numbers and more judged topics": {
        "topics.tsv": "001\tstop, now\n002\tGröße für Warteschlange\n",
        "qrels.txt": QRELS + "3 0 c.md 1\n",
    },
    "trec with comments": {
        "topics.tsv": "#topics, second round\n" + TOPICS,
        "qrels.txt": "#labels\n#judged in round 2\n" + QRELS,
    },
    "trec with commas in ids": {
        "topics.tsv": TOPICS.replace("\t", ",text\t"),
        "qrels.txt": QRELS.replace(" 0 ", ",text 0 "),
    },
    "trec with tags": {
        "web.topics": "".join(
            f"<top>\n<num> Number: {n}\n<title> {text}\n\n<desc> Description:\nMore.\n</top>\n"
            for n, (text, _) in enumerate(EXPECTED, 1)
        ),
        "web.qrels": QRELS.replace(" ", "\t"),
    },
    "trec in xml": {
        "topics.xml": '<topics><topic number="1"><query>stop&#44; now</query></topic>'
        '<topic number="2"><query>Größe für Warteschlange</query></topic></topics>',
        "qrels.txt": QRELS,
    },
}


@pytest.mark.parametrize("name", DIRECTORIES)
def test_a_directory_or_either_of_its_files(write, tmp_path, name):
    for path in [tmp_path, *[write(*file) for file in DIRECTORIES[name].items()]]:
        assert read_grades(path) == EXPECTED


def test_beir_splits_stay_apart(write, tmp_path):
    write("queries.jsonl", BEIR_QUERIES)
    write("qrels/test.tsv", "1\ta page.md\t1\n")
    train = write("qrels/train.tsv", "2\tb.md\t-2\n")
    assert read_grades(tmp_path) == [("stop, now", {"a page.md": 1})]
    assert read_grades(train) == [("Größe für Warteschlange", {"b.md": 0})]


@pytest.mark.parametrize(
    ("qrels", "message"),
    [("3 0 a.md 1\n", "line 1: no query's text is given for the id '3'"), (QRELS + "1 0 c.md\n", "line 4")],
)
def test_faulty_qrels(write, tmp_path, qrels, message):
    write("topics.tsv", TOPICS)
    write("qrels.txt", qrels)
    with pytest.raises(DocmcpError, match=message):
        load_queries(tmp_path)


def save_workbook(path, **sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_a_workbook_with_notes_a_title_and_merged_cells(tmp_path):
    rows = [["Our labels"], [], ["Query", "Page", "Grade"], *ROWS]
    book = save_workbook(path := tmp_path / "q.xlsx", notes=[["Questions"], ["Ask the team"]], labels=rows)
    book["labels"].merge_cells("A4:A5")
    book.save(path)
    assert read_grades(path) == EXPECTED


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"a": [["query", "page"], ["x", "y"]], "b": [["query", "page"], ["z", "y"]]}, "sheets a, b"),
        ({"a": [["query", "page"], ["x", date(2020, 1, 2)]]}, "row 2: The page 2020-01-02.* is not text"),
        ({"a": [["query", "page"], ["#NAME?", "y"]]}, "row 2: The query #NAME"),
        ({"a": [["query", "page"], ["x", '=HYPERLINK("y")']]}, "row 2.* formula"),
    ],
)
def test_faulty_workbooks(tmp_path, sheets, message):
    save_workbook(tmp_path / "q.xlsx", **sheets)
    with pytest.raises(DocmcpError, match=message):
        load_queries(tmp_path / "q.xlsx")


INVALID_FILES = {
    "no header.csv": ("stop,a.md\n", "no column named query"),
    "comma.csv": ("query,page\nstop, now,a.md\n", "line 2 has 'a.md' beyond the last column"),
    "open quote.csv": ('query,page\n"stop,a.md\nnext,b.md\n', "line 2 cannot be read"),
    "fraction.csv": ("query,page,grade\nstop,a.md,0.5\n", "line 2: The grade '0.5'"),
    "total.csv": ("query,page,grade\nstop,a.md,2\nTotal,,2\n", "line 3: The grade 2 has no page"),
    "no query.csv": ("query,page\nstop,a.md\n,b.md\n", "line 3: the query is empty"),
    "twice.csv": ("query,page,Page\nstop,a.md,b.md\n", "column 'page' twice"),
    "numbered pages.csv": ("query,page,page 2\nstop,a.md,b.md\n", "column 'page' twice"),
    "unjudged.csv": ("query,page,grade\nstop,a.md,0\nstop,b.md,\n", "line 3 has no grade"),
    "row numbers.csv": ("id,query,page\n1,stop,a.md\n2,stop,b.md\n", "line 3 repeats the query"),
    "same id.csv": ("id,query\nx,stop\nx,go\n", "line 3: the id 'x' already belongs"),
    "labeller.csv": ("query,page,by\nstop,a.md,ann\n", "line 2: A label is by 'ann'"),
    "long.jsonl": (json.dumps({"query": "x" * 10_001}), "line 1: The query has 10,001 characters"),
    "cut.jsonl": ('{"query": "a"}\n\n{"query": "b', "line 3 is not valid JSON"),
    "deep.jsonl": ("[" * 100_000, "nested too deeply"),
    "key twice.jsonl": ('{"query": "a", "page": "x", "page": "y"}', "same key twice"),
    "no page.jsonl": ('{"query": "a", "labels": [{"grade": 2}]}', "names no page"),
    "null.jsonl": ('{"query": "a", "labels": [{"page": "x", "grade": null}]}', "The grade 'None'"),
    "newer.jsonl": ('{"format": 2, "query": "a"}', "newer docmcp-lab"),
    "binary.csv": (bytes(range(256)) * 4, "not text"),
    "not a workbook.xlsx": (CSV, "not a readable workbook"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_an_error_names_its_location(write, name):
    content, message = INVALID_FILES[name]
    with pytest.raises(DocmcpError, match=f"{name}.*{message}"):
        load_queries(write(name, content))


def test_a_workbook_that_expands_past_the_limit_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "q.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(MAX_BYTES + 1))
    with pytest.raises(DocmcpError, match="limit of 50 MB"):
        load_queries(tmp_path / "q.xlsx")


def test_a_missing_path_offers_a_near_one(write, tmp_path):
    write("labels.csv", CSV)
    with pytest.raises(DocmcpError, match=r"Did you mean 'labels\.csv'"):
        load_queries(tmp_path / "lables.csv")


def test_tags_have_one_spelling_and_unused_columns_are_named(write, caplog):
    queries = load_queries(write("q.csv", "query,tags,relevence\na,task;API,1\nb,task,1\nc,Task.,1\n"))
    assert queries.tags == {"task": 3, "API": 1}
    assert "not used: relevence" in caplog.text


def test_ids_do_not_depend_on_the_order_of_rows(write):
    first, second = (load_queries(write("q.csv", f"query\n{rows}")) for rows in ("a\nb", "b\na"))
    assert list(first) == list(second)[::-1]


keys = st.sampled_from(
    ["id", "query", "labels", "page", "grade", "tags", "held_out", "relevant", "by", "text"]
)
values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
)


@given(st.dictionaries(keys, values).map(json.dumps) | st.text('query,page;"\n\t<top>', max_size=40))
def test_any_content_gives_usable_queries_or_a_message(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "any.txt").write_text(content, "utf-8")
    with suppress(DocmcpError):
        assert all(query.id and query.text for query in load_queries(path))


@pytest.mark.parametrize("text", ["text", "text, images and tables", "Query (SQL) planner"])
def test_a_topic_that_resembles_a_column_name_is_not_a_header(write, tmp_path, text):
    write("topics.tsv", f"1\t{text}\n2\tother\n")
    write("qrels.txt", "1 0 a.md 1\n2 0 b.md 1\n")
    assert read_grades(tmp_path) == [(text, {"a.md": 1}), ("other", {"b.md": 1})]


def test_a_long_csv_cell_is_read_and_a_long_query_names_its_limit(write):
    text = "word " * 30_000
    assert load_queries(write("q.csv", f"query,answer\nstop,{text}\n"))[0].answer == text.strip()
    with pytest.raises(DocmcpError, match="line 2: The query has 149,999 characters"):
        load_queries(write("q.csv", f"query\n{text}\n"))


def test_a_title_merged_across_the_sheet_does_not_count_as_cells(tmp_path):
    rows = [["Labels"], ["Query", "Page"], *[[f"query {number}", "a.md"] for number in range(200)]]
    book = save_workbook(path := tmp_path / "q.xlsx", labels=rows)
    book["labels"].merged_cells.add("A1:XFD1")
    book.save(path)
    assert len(load_queries(path)) == 200


def test_phrasings_are_read_from_a_list_or_from_the_lines_of_a_cell(write):
    from_json = load_queries(write("q.jsonl", '{"query": "stop", "also": ["job.cancel", "Call it; wait."]}'))
    from_csv = load_queries(write("q.csv", 'query,also\nstop,"job.cancel\nCall it; wait."\n'))
    assert from_json[0].also == from_csv[0].also == ("job.cancel", "Call it; wait.")
