import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab import Lab, bm25
from docmcp_lab.core.text.markdown import parse_blocks, parse_headings
from docmcp_lab.sources.documents.pdf import reader
from docmcp_lab.sources.documents.pdf.reader import convert_pdf
from docmcp_lab.sources.limits import UnreadableFileError
from tests.sources.web import conftest as web_fixtures

serve = web_fixtures.serve
FONTS = {"body": "Helvetica", "bold": "Helvetica-Bold", "code": "Courier"}
IMAGE = "q 600 0 0 790 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"


def draw(text, y, font="body", size=10, x=72):
    escaped = text.replace("\\", "\\\\").replace("(", "\\(").replace(")", "\\)")
    return f"BT /{font} {size} Tf {x} {y} Td ({escaped}) Tj ET\n"


def build_pdf(contents, outline=(), trailer=""):
    """A page for each content stream. `outline` has the title and page index of each bookmark."""
    fonts = "".join(
        f"/{key} << /Type /Font /Subtype /Type1 /BaseFont /{name} /Encoding /WinAnsiEncoding >>"
        for key, name in FONTS.items()
    )
    page_ids, first_id = range(4, 4 + 2 * len(contents), 2), 4 + 2 * len(contents)
    objects = [
        "<< /Type /Catalog /Pages 2 0 R /Outlines 3 0 R >>",
        f"<< /Type /Pages /Count {len(contents)} /Kids [{' '.join(f'{n} 0 R' for n in page_ids)}] >>",
        f"<< /First {first_id} 0 R >>",
    ]
    for page_id, content in zip(page_ids, contents, strict=True):
        stream = zlib.compress(content.encode("cp1252")).decode("latin-1")
        objects += [
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents {page_id + 1} 0 R "
            f"/Resources << /Font << {fonts} >> >> >>",
            f"<< /Length {len(stream)} /Filter /FlateDecode >>\nstream\n{stream}\nendstream",
        ]
    for next_id, (title, page_index) in enumerate(outline, first_id + 1):
        objects.append(f"<< /Title ({title}) /Dest [{page_ids[page_index]} 0 R /Fit] /Next {next_id} 0 R >>")
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, text in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{text}\nendobj\n"
    end = f"trailer << /Root 1 0 R /Size {len(objects) + 1} {trailer} >>\nstartxref\n{len(body)}\n%%EOF"
    return (body + table + end).encode("latin-1")


BODIES = [
    draw("1 Priming", 700, "bold", 18)
    + draw("Fill the housing before the first run, and check the non-return valve and the im-", 670)
    + draw("peller for leaks. Keep the inlet below the water line, where the strainer and the non-", 658)
    + draw("return valve stay wet.", 646)
    + draw("if pump.is_dry():", 620, "code")
    + draw("pump.prime(speed=“slow”)", 608, "code", x=96)
    + draw("# then wait", 584, "code"),
    draw("2 Seals", 700, "bold", 18)
    + draw("2.1 Sizes", 670, "bold", 13)
    + draw("Model", 640) + draw("Seal", 640, x=200) + draw("P10", 628) + draw("12 mm", 628, x=200)
    + draw("• Replace them yearly with ", 600) + draw("seal_kit", 600, "code", x=198),
    draw("# 3 of the screws hold the quokka cover.", 700),
]  # fmt: skip
MANUAL = [
    draw("Pump manual", 760, size=9) + body + draw(f"{number} of 3", 40, size=9)
    for number, body in enumerate(BODIES, 1)
]
EXPECTED = """# 1 Priming {#page=1}

Fill the housing before the first run, and check the non-return valve and the impeller for leaks. \
Keep the inlet below the water line, where the strainer and the non-return valve stay wet.

```
if pump.is_dry():
    pump.prime(speed="slow")

# then wait
```

# 2 Seals {#page=2}

## 2.1 Sizes {#page=2}

| Model | Seal |
| --- | --- |
| P10 | 12 mm |

- Replace them yearly with `seal_kit` # 3 of the screws hold the quokka cover.
"""


@pytest.mark.parametrize("outline", [(), [("Priming", 0), ("Seals", 1)]], ids=["font sizes", "outline"])
def test_headings_code_and_tables_are_kept_without_running_headers(outline):
    assert convert_pdf(build_pdf(MANUAL, outline))[1] == EXPECTED


def test_the_outline_marks_headings_in_the_body_font_or_missing_from_the_page():
    pages = [draw("Intro.", 700) + draw("Storage", 660) + draw("Keep it dry.", 640), draw("# Oil it.", 700)]
    markdown = convert_pdf(build_pdf(pages, [("Storage", 0), ("Bearings", 1)]))[1]
    assert (
        markdown == "Intro.\n\n# Storage {#page=1}\n\nKeep it dry.\n\n# Bearings {#page=2}\n\n\\# Oil it.\n"
    )


def test_a_pdf_without_headings_has_one_for_each_page():
    markdown = convert_pdf(build_pdf([draw("Drain it.", 700), draw("Store it upright.", 700)]))[1]
    assert [heading.anchor for heading in parse_headings(markdown)] == ["page=1", "page=2"]


@given(
    st.lists(
        st.tuples(st.integers(0, 12), st.from_regex(r"[!-~]{1,8}( {1,3}[!-~]{1,8}){0,3}", fullmatch=True)),
        min_size=1,
        max_size=8,
    )
)
def test_code_keeps_its_text_and_indentation(rows):
    rows = [(0, "main()"), *rows]
    content = "".join(
        draw(text, 700 - 12 * row, "code", x=72 + 6 * indent) for row, (indent, text) in enumerate(rows)
    )
    markdown = convert_pdf(build_pdf([content]))[1]
    assert [block.kind for block in parse_blocks(markdown)] == ["fence"]
    assert markdown.splitlines()[1:-1] == [" " * indent + text for indent, text in rows]


def test_hits_link_to_the_page_in_a_directory_and_on_a_website(tmp_path, write, serve):
    data = build_pdf(MANUAL)
    site = serve(
        {
            "/": '<h1>Home</h1><a href="a.pdf">Manual</a>',
            "/a.pdf": (200, {"Content-Type": "application/pdf"}, data),
        }
    )
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("local", write({"a.pdf": data, "b.md": "Other"}), language="en")
    lab.add("site", site.origin, language="en")
    assert [hit.link for hit in lab.search("quokka")] == ["a.pdf#page=2", f"{site.origin}/a.pdf#page=2"]


def test_the_sections_of_a_long_pdf_link_to_their_own_pages(tmp_path, write, monkeypatch):
    monkeypatch.setattr("docmcp_lab.sources.documents.pages.MAX_SECTION_CHARACTERS", 100)
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("pump", write({"a.pdf": build_pdf(MANUAL)}), language="en")
    hits = [lab.search(query)[0] for query in ("impeller", "quokka")]
    assert [(hit.page_id, hit.link) for hit in hits] == [
        ("pump/1-priming", "a.pdf#page=1"),
        ("pump/2-seals/2-1-sizes", "a.pdf#page=2"),
    ]


def test_scanned_encrypted_and_damaged_files_are_reported(write, sync):
    key = f"<{'ab' * 32}>"
    encryption = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -1 /O {key} /U {key} >> /ID [{key} {key}]"
    files = {
        "scanned.pdf": build_pdf([IMAGE + "\n" + draw("Scanned by the office", 20), IMAGE]),
        "encrypted.pdf": build_pdf(MANUAL, trailer=encryption),
        "damaged.pdf": b"<html>Not found</html>",
        "expands.pdf": build_pdf([" " * (reader.MAX_STREAM_BYTES + 1)]),
    }
    report = sync(write(files | {"good.pdf": build_pdf(MANUAL)}))
    assert report.added == ("good.pdf",)
    assert {problem.path for problem in report.failed if problem.path[:-4] in problem.reason} == files.keys()


def test_too_many_pages_are_refused():
    with pytest.raises(UnreadableFileError, match="5,000 pages"):
        convert_pdf(build_pdf([""] * (reader.MAX_PDF_PAGES + 1)))
