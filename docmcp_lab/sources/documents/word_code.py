"""Marks the code in a Word document, which authors indicate only by a monospace font."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator

from lxml import etree

MONOSPACE_FONT = re.compile(
    r"mono(?!type)|courier|consol|menlo|monaco|typewriter|(?<!uni)code|tt\d", re.IGNORECASE
)

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_DOCUMENT, _STYLES = "word/document.xml", "word/styles.xml"
# The converter treats a paragraph as code if its style has this name.
_CODE_STYLE_NAME, _CODE_STYLE_ID = "HTML Preformatted", "docmcp-code"


def mark_code_paragraphs(data: bytes) -> bytes:
    """Return the DOCX file with a code style on each monospace paragraph. A damaged file is unchanged."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            parser = etree.XMLParser(resolve_entities=False)
            trees = {name: etree.fromstring(archive.read(name), parser) for name in (_DOCUMENT, _STYLES)}
            if not (paragraphs := list(_find_code_paragraphs(trees[_DOCUMENT], trees[_STYLES]))):
                return data
            _apply_code_style(paragraphs, trees[_STYLES])
            with zipfile.ZipFile(output := io.BytesIO(), "w") as copy:
                for name in dict.fromkeys(archive.namelist()):
                    copy.writestr(name, etree.tostring(trees[name]) if name in trees else archive.read(name))
    except zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, etree.XMLSyntaxError:
        return data
    return output.getvalue()


def _find_code_paragraphs(body: etree._Element, styles: etree._Element) -> Iterator[etree._Element]:
    fonts_by_style = {
        style.get(f"{_W}styleId", ""): _get_value(style, "rPr/rFonts", "ascii") for style in styles
    }
    for paragraph in body.iterfind(f"{_W}body/{_W}p"):
        style_id = _get_value(paragraph, "pPr/pStyle")
        paragraph_font = fonts_by_style.get(style_id) or _get_value(paragraph, "pPr/rPr/rFonts", "ascii")
        fonts = [
            _get_value(run, "rPr/rFonts", "ascii")
            or fonts_by_style.get(_get_value(run, "rPr/rStyle"))
            or paragraph_font
            for run in paragraph.iter(f"{_W}r")
            if run.findtext(f"{_W}t", "").strip()
        ]
        is_heading_or_item = style_id.startswith(("Heading", "Title", "List")) or _get_value(
            paragraph, "pPr/numPr/numId"
        )
        if not is_heading_or_item and all(map(MONOSPACE_FONT.search, fonts or [paragraph_font])):
            yield paragraph


def _apply_code_style(paragraphs: list[etree._Element], styles: etree._Element) -> None:
    style = etree.SubElement(styles, f"{_W}style", {f"{_W}type": "paragraph", f"{_W}styleId": _CODE_STYLE_ID})
    etree.SubElement(style, f"{_W}name", {f"{_W}val": _CODE_STYLE_NAME})
    for paragraph in paragraphs:
        for old_properties in paragraph.findall(f"{_W}pPr"):
            paragraph.remove(old_properties)
        paragraph.insert(0, properties := etree.Element(f"{_W}pPr"))
        etree.SubElement(properties, f"{_W}pStyle", {f"{_W}val": _CODE_STYLE_ID})


def _get_value(element: etree._Element, path: str, attribute: str = "val") -> str:
    child = element.find("/".join(_W + name for name in path.split("/")))
    return "" if child is None else child.get(_W + attribute, "")
