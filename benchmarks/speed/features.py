"""Every other feature, through each interface that has it, on a small and a large input.

Each cell is one call, and a command's time is that of its whole process. Documents get mock vectors.
"""

import json
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from html import escape
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from context import DEBIAN_DOCS, DOCMCP, Context, run_command
from mock_encoder import mock_document_encoder
from subprocesses import start_server
from timing import measure_seconds

from docmcp_lab import Lab, Label, LabelledQuery, Page, QuerySet
from docmcp_lab.deploy.export_check import sample_queries
from docmcp_lab.deploy.installation import build_live_command
from docmcp_lab.sources.local.directory import TIMESTAMP_RESOLUTION_NS

INPUTS = {
    "small": {
        "manual": DEBIAN_DOCS / "valgrind/html",
        "website": DEBIAN_DOCS / "maint-guide/html",
        "pdf": DEBIAN_DOCS / "libtasn1-doc/libtasn1.pdf",
        "package": "pkg:click",
        "query_count": 20,
        "generated_page_count": 10,
    },
    "large": {
        "manual": DEBIAN_DOCS / "openjdk-17-jre-headless/api/java.base",
        "website": DEBIAN_DOCS / "libjsoncpp-doc",
        "pdf": DEBIAN_DOCS / "bash/bashref.pdf",
        "package": "pkg:matplotlib",
        "query_count": 100,
        "generated_page_count": 1000,
    },
}
GENERATED_PAGE_CHARACTERS = 2000
# A feature, its interface, and the call to time.
type Calls = Iterator[tuple[str, str, Callable[[], object]]]


def measure_features(context: Context) -> None:
    rows: dict[tuple[str, str], list[str]] = {}
    with mock_document_encoder(context.open_lab("ray")):
        for size, inputs in INPUTS.items():
            directory = context.recreate_directory(f"features-{size}")
            lab = Lab(directory / "lab", device="cpu")
            for list_calls in (list_lab_calls, list_evaluation_calls, list_source_calls):
                for feature, interface, call in list_calls(context, lab, directory, inputs):
                    milliseconds = f"{1000 * measure_seconds(call):,.0f}"
                    print(size, feature, interface, milliseconds, sep=" | ", flush=True)
                    rows.setdefault((feature, interface), []).append(milliseconds)
    lines = [("Feature", "Interface", "Small, ms", "Large, ms"), ("---", "---", "--:", "--:")]
    lines += [(*key, *cells) for key, cells in rows.items()]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    (context.directory / "features.md").write_text(table)
    print(table)


def make_command(lab: Lab, *arguments: object) -> Callable[[], object]:
    return partial(run_command, DOCMCP, "--device=cpu", "--lab", lab.engine.settings.lab, *arguments)


def list_lab_calls(context: Context, lab: Lab, directory: Path, inputs: dict) -> Calls:
    yield "Add an HTML directory", "Python", partial(lab.add, "docs", inputs["manual"], include="*.html")
    page_id = max(lab.pages(), key=lambda page: len(page.markdown)).id
    for feature, call, arguments in (
        ("Sync it, unchanged", lab.sync, ["sync"]),
        ("Read the longest page", partial(lab.read, page_id), ["read", page_id]),
        ("List pages", lab.pages, ["list"]),
        ("Status", lab.status, ["status"]),
        ("Audit", lab.audit, ["audit"]),
    ):
        yield feature, "Python", call
        yield feature, "CLI", make_command(lab, *arguments)
    yield "Table of contents", "Python", partial(lab.toc, "docs")
    with start_server(context, build_live_command(lab.engine.settings.lab)) as server:
        server.search("Load the model now.")
        for feature, tool, arguments in (
            ("Table of contents", "get_toc", {}),
            ("List pages", "list_docs", {}),
            ("List sets", "list_documentation_sets", {}),
            ("Read the longest page", "read_doc", {"path": page_id}),
            ("Read its second part", "read_doc", {"path": page_id, "part": 2}),
            ("Read it by query", "read_doc", {"path": page_id, "query": "version numbers"}),
        ):
            yield feature, "MCP", partial(server.call_tool, tool, **arguments)


def list_evaluation_calls(context: Context, lab: Lab, directory: Path, inputs: dict) -> Calls:
    samples = sample_queries(lab.engine.get_retriever().corpus, inputs["query_count"])
    queries = QuerySet(
        LabelledQuery(str(index), query.text, tuple(map(Label, pages)))
        for index, (query, pages) in enumerate(samples.items())
    ).save(directory / "queries.jsonl")
    texts, tuning_flags = [query.text for query in queries], ["--allow-copied", "--no-remember"]
    tune = partial(lab.tune, queries, allow_copied=True, remember=False)
    for feature, interface, call in (
        ("Search a query set", "Python", partial(lab.search_batch, queries)),
        ("Mine queries", "Python", lab.mine_queries),
        ("Open the labelling panel", "Python", partial(lab.label, texts, directory / "labels.jsonl")),
        ("Diagnose one query", "Python", partial(lab.diagnose, queries[0])),
        ("Diagnose a query set", "Python", partial(lab.diagnose, queries)),
        ("Compare the baselines", "Python", partial(lab.compare, queries)),
        ("Compare the baselines", "CLI", make_command(lab, "bench", queries.path)),
        ("Tune", "Python", tune),
        ("Tune", "CLI", make_command(lab, "tune", queries.path, *tuning_flags)),
        ("Export and check", "Python", partial(lab.export, directory / "python-export")),
        ("Export and check", "CLI", make_command(lab, "export", directory / "cli-export")),
    ):
        lab.engine.cache.delete_by_owner([lab.engine.get_retriever().corpus.snapshot.name])
        yield feature, interface, call


def list_source_calls(context: Context, lab: Lab, directory: Path, inputs: dict) -> Calls:
    write_sources(lab.pages()[: inputs["generated_page_count"]], directory)
    with serve_directory(inputs["website"]) as url:
        for kind, source, environment in (
            ("a Markdown directory", directory / "markdown", None),
            ("a git repository", f"git+{(directory / 'markdown').as_uri()}", None),
            ("a DITA map", directory / "dita/all.ditamap", None),
            ("a BEIR data set", directory / "beir", None),
            ("a website", url, None),
            ("a PDF", inputs["pdf"], None),
            ("a Python package", inputs["package"], sys.prefix),
            ("an npm package", "npm:sample", directory),
        ):
            source_lab = Lab(directory / "source-lab", device="cpu")
            yield f"Add {kind}", "Python", partial(source_lab.add, "docs", source, environment=environment)
            yield f"Sync {kind}, unchanged", "Python", source_lab.sync
            shutil.rmtree(directory / "source-lab")


def write_sources(pages: list[Page], directory: Path) -> None:
    """The start of each page as Markdown in a git repository, and as DITA, BEIR and TypeScript."""
    files = {"node_modules/sample/package.json": '{"name": "sample", "version": "1.0.0", "types": "a.d.ts"}'}
    references, documents, declarations = [], [], []
    for index, page in enumerate(pages):
        text = page.markdown[:GENERATED_PAGE_CHARACTERS]
        files[f"markdown/{page.path}.md"] = text
        body = "".join(f"<p>{escape(paragraph)}</p>" for paragraph in text.split("\n\n"))
        files[f"dita/{index}.dita"] = (
            f'<topic id="t"><title>{escape(page.title)}</title><body>{body}</body></topic>'
        )
        references.append(f'<topicref href="{index}.dita"/>')
        documents.append(json.dumps({"_id": str(index), "title": page.title, "text": text}))
        declarations.append(f"/** {text.replace('*/', '')} */\nexport function f{index}(a: string): void;")
    files["dita/all.ditamap"] = f"<map>{''.join(references)}</map>"
    files["beir/corpus.jsonl"] = "\n".join(documents)
    files["node_modules/sample/a.d.ts"] = "\n".join(declarations)
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    git = ["git", "-C", directory / "markdown", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=Add pages"]):
        run_command(*git, *arguments)
    # A file that is newer than this is read again by the next sync.
    time.sleep(TIMESTAMP_RESOLUTION_NS / 1e9)


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments: object) -> None:
        pass


@contextmanager
def serve_directory(directory: Path) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()
