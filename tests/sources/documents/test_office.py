import io
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab.sources.conversion.document import Document
from docmcp_lab.sources.documents import pages
from docmcp_lab.sources.documents.office import convert_office_file
from docmcp_lab.sources.limits import UnreadableFileError

OOXML = "http://schemas.openxmlformats.org"
RELATION = f"{OOXML}/officeDocument/2006/relationships"
ODF = "urn:oasis:names:tc:opendocument:xmlns"


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def format_relation(kind, target):
    relation = f'<Relationship Id="r1" Type="{RELATION}/{kind}" Target="{target}"/>'
    return f'<Relationships xmlns="{OOXML}/package/2006/relationships">{relation}</Relationships>'


def build_docx(body, doctype=""):
    namespace = f'xmlns:w="{OOXML}/wordprocessingml/2006/main"'
    styles = (
        '<w:style w:type="paragraph" w:styleId="Heading1"><w:name w:val="heading 1"/></w:style>'
        '<w:style w:type="paragraph" w:styleId="Shell">'
        '<w:rPr><w:rFonts w:ascii="Consolas"/></w:rPr></w:style>'
    )
    return build_zip(
        {
            "_rels/.rels": format_relation("officeDocument", "word/document.xml"),
            "word/_rels/document.xml.rels": format_relation("styles", "styles.xml"),
            "word/document.xml": f"{doctype}<w:document {namespace}><w:body>{body}</w:body></w:document>",
            "word/styles.xml": f"<w:styles {namespace}>{styles}</w:styles>",
        }
    )


def format_paragraph(text, style="", font=""):
    run = f'<w:r><w:rPr><w:rFonts w:ascii="{font}"/></w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr>{run}</w:p>'


def build_pptx():
    namespaces = f'xmlns:p="{OOXML}/presentationml/2006/main" xmlns:r="{RELATION}" '
    namespaces += f'xmlns:a="{OOXML}/drawingml/2006/main"'
    shapes = "".join(
        f'<p:sp><p:nvSpPr><p:nvPr><p:ph type="{kind}"/></p:nvPr></p:nvSpPr>'
        f"<p:txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp>"
        for kind, text in (("title", "Priming"), ("body", "Fill the housing."))
    )
    slides = '<p:sldIdLst><p:sldId id="256" r:id="r1"/></p:sldIdLst>'
    return build_zip(
        {
            "_rels/.rels": format_relation("officeDocument", "ppt/presentation.xml"),
            "ppt/_rels/presentation.xml.rels": format_relation("slide", "slides/slide1.xml"),
            "ppt/presentation.xml": f"<p:presentation {namespaces}>{slides}</p:presentation>",
            "ppt/slides/slide1.xml": f"<p:sld {namespaces}><p:cSld><p:spTree>{shapes}"
            "</p:spTree></p:cSld></p:sld>",
        }
    )


def build_odt():
    text = '<text:h text:outline-level="1">Priming</text:h><text:p>Fill the housing.</text:p>'
    content = (
        f'<office:document-content xmlns:office="{ODF}:office:1.0" xmlns:text="{ODF}:text:1.0">'
        f"<office:body><office:text>{text}</office:text></office:body></office:document-content>"
    )
    return build_zip({"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content})


def build_epub():
    body = '<h1>Priming</h1><p id="fill">Fill the housing.</p><p><a href="#fill">Again</a></p>'
    return build_zip(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container><rootfiles><rootfile full-path="book.opf"/>'
            "</rootfiles></container>",
            "book.opf": '<package><manifest><item id="a" href="a.xhtml" media-type="application/xhtml+xml"/>'
            '</manifest><spine><itemref idref="a"/></spine></package>',
            "a.xhtml": f'<html xmlns="http://www.w3.org/1999/xhtml"><body>{body}</body></html>',
        }
    )


DOCX = build_docx(format_paragraph("Priming", "Heading1") + format_paragraph("Fill the housing."))
FILES = {"a.docx": DOCX, "a.pptx": build_pptx(), "a.odt": build_odt(), "a.epub": build_epub()}


def convert_to_markdown(name, data):
    return "".join(page.markdown for page in convert_office_file(Document(name, data)).pages)


def test_each_format_keeps_its_heading_and_text(read, write):
    stored_pages = read(write(FILES | {"~$a.docx": b"\x05owner"}))
    assert stored_pages.keys() == FILES.keys()
    for page in stored_pages.values():
        assert "# Priming\n" in page.markdown and "Fill the housing." in page.markdown, page.path
        assert "<a id" not in page.markdown


def test_monospace_paragraphs_of_a_word_file_are_code():
    body = (
        format_paragraph("Run:")
        + format_paragraph("if dry:", "Shell")
        + format_paragraph("    prime()", font="Courier New")
    )
    assert convert_to_markdown("a.docx", build_docx(body)) == "Run:\n\n```\nif dry:\n    prime()\n```\n"


def test_a_worksheet_is_a_table_under_its_real_header():
    workbook = openpyxl.Workbook()
    for row in (["Error codes"], [], [None, "Code", None, "Meaning"], [None, "E1", None, "in | out"]):
        workbook.active.append(row)
    workbook.active.merge_cells("A1:Z1")
    workbook.save(buffer := io.BytesIO())
    expected = "Error codes\n\n| Code | Meaning |\n| --- | --- |\n| E1 | in \\| out |\n"
    assert convert_to_markdown("a.xlsx", buffer.getvalue()) == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (build_docx(" " * 6_000_000), "200 times its size"),
        (build_docx("<w:sdt>" * 5000 + "</w:sdt>" * 5000), "nesting"),
        (DOCX[:300], "damaged"),
    ],
    ids=["expansion", "nesting", "truncated"],
)
def test_input_past_a_limit_or_damaged_is_refused(data, cause):
    with pytest.raises(UnreadableFileError, match=cause):
        convert_to_markdown("a.docx", data)


def test_an_external_entity_is_not_read(tmp_path):
    (tmp_path / "private.txt").write_text("quokka")
    doctype = f'<!DOCTYPE d [<!ENTITY file SYSTEM "{(tmp_path / "private.txt").as_uri()}">]>'
    markdown = convert_to_markdown("a.docx", build_docx(format_paragraph("cat &file;", "Shell"), doctype))
    assert "cat" in markdown and "quokka" not in markdown


@given(st.sampled_from(list(FILES)), st.integers(0, 2000), st.binary(min_size=1, max_size=4))
def test_a_corrupted_archive_is_converted_or_refused(name, position, replacement):
    position %= len(data := FILES[name])
    try:
        content = convert_office_file(Document(name, data[:position] + replacement + data[position + 1 :]))
    except UnreadableFileError as error:
        assert str(error).startswith("it ")
    else:
        assert content.pages or content.problems


@given(st.lists(st.sampled_from(["# A", "## A", "### B/..", "```\n# code\n```", "word " * 1500]), min_size=1))
def test_sections_cover_the_text_under_distinct_paths(blocks):
    markdown = "\n\n".join(blocks) + "\n"
    sections = pages.build_pages(Document("book.epub", b""), markdown).pages
    assert [word for page in sections for word in page.markdown.split()] == markdown.split()
    assert len({page.path for page in sections}) == len(sections)


def test_a_long_file_has_a_page_for_each_chapter(read, write):
    chapters = "".join(
        format_paragraph(title, "Heading1") + format_paragraph("word " * 3000)
        for title in ("1. Use", "2. Care")
    )
    stored_pages = read(write({"guide.docx": build_docx(chapters), "other.md": "Text"}))
    assert list(stored_pages) == ["guide.docx/1-use", "guide.docx/2-care", "other.md"]
