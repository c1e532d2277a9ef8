"""Adds files that are expensive to parse, under a memory limit. Prints each file's outcome, as JSON."""

import json
import resource
from pathlib import Path

from docmcp_lab import Lab, bm25

ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
ALIASES = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
SECTIONS = "### Part\n\nText.\n\n" * 1000
FILES = {
    "long.md": "word " * 2_100_000,
    "lines.md": "- a\n" * 1_000_000,
    "tags.html": "<p>a" * 2_100_000,
    "deep.html": "<div>" * 1_000_000,
    "styles.html": "".join(f"<p><b id={n}>a" for n in range(4000)) + "<p>a" * 1000,
    "spans.html": "<table>" + "<tr><td colspan=1000 rowspan=65000>a" * 4000,
    "ragged.html": "<table><tr>" + "<th>a" * 1000 + "<tr><td>a" * 200_000,
    "brackets.ipynb": "[" + "[]," * 10_000_000 + "[]]",
    "deep.ipynb": "[" * 1_000_000,
    "xml/tags.dita": "<topic>" + "<p/>" * 5_000_000 + "</topic>",
    "xml/deep.dita": "<topic>" + "<p>" * 1_000_000,
    "xml/entities.dita": f'<!DOCTYPE topic [<!ENTITY e0 "a">{ENTITIES}]><topic>&e12;</topic>',
    # The rest are within the limits.
    "xml/plain.dita": "<topic><title>Plain</title></topic>",
    "aliases.md": f"---\na0: &a0 x\n{ALIASES}tags: *a60\n---\nText.",
    "title.md": f"---\ntitle: {'ab ' * 20_000}\n---\n{SECTIONS}",
    "heading.md": f"# Title\n\n## {'ab ' * 200_000}\n\n{SECTIONS}",
    "tables.md": ("|" + "a|" * 250 + "\n|" + "-|" * 250 + "\n" + "|a\n" * 250 + "\n") * 30,
    "attributes.md": "<Ab " + "= " * 200_000,
    "anchor.md": "# {#" + "a" * 400_000,
    "backticks.md": "    " + "`" * 800_000 + " `",
}

Path("docs/xml").mkdir(parents=True)
for name in list(FILES):
    Path("docs", name).write_text(FILES.pop(name))
with Path("docs/huge.md").open("wb") as sparse:
    sparse.truncate(10**9)
resource.setrlimit(resource.RLIMIT_DATA, (768 << 20, 768 << 20))
lab = Lab("lab")
lab.pipeline = bm25()
reports = [
    *lab.add("docs", "docs", language="en", exclude="xml/"),
    *lab.add("xml", "docs/xml", language="en"),
]
outcomes = {path: "stored" for report in reports for path in report.added}
print(
    json.dumps(outcomes | {problem.path: problem.reason for report in reports for problem in report.failed})
)
