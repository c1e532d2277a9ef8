"""The table from file suffix to converter. A converter is imported on first use."""

from collections.abc import Callable
from functools import lru_cache
from pkgutil import resolve_name

from docmcp_lab.sources.conversion.document import Document
from docmcp_lab.sources.source import SourceContent

# A converter returns one page at `Document.path`, or several pages, which are stored below that path.
# It raises `UnreadableFileError` for a damaged file.
type Converter = Callable[[Document], SourceContent]

HTML_SUFFIXES = (".html", ".htm", ".xhtml")
RST_SUFFIXES = (".rst", ".rest", ".rst.txt")
# Most of these files are not documents. For those, the converter returns no pages and no problems.
DATA_SUFFIXES = (".json", ".yaml", ".yml", ".xml")

CONVERTERS = {
    **dict.fromkeys(
        (".md", ".markdown", ".mdc", ".qmd", ".rmd", ".txt"), "conversion.text:convert_markdown_file"
    ),
    ".mdx": "conversion.text:convert_mdx_file",
    ".ipynb": "conversion.text:convert_notebook_file",
    **dict.fromkeys(RST_SUFFIXES, "conversion.text:convert_rst_file"),
    **dict.fromkeys((".adoc", ".asciidoc"), "conversion.text:convert_asciidoc_file"),
    **dict.fromkeys(HTML_SUFFIXES, "conversion.html:convert_html_file"),
    **dict.fromkeys(DATA_SUFFIXES, "documents.data_files:convert_data_file"),
    ".pdf": "documents.pdf.reader:convert_pdf_file",
    **dict.fromkeys((".docx", ".pptx", ".xlsx", ".odt", ".epub"), "documents.office:convert_office_file"),
}

# Document formats without a converter. Their files are reported as skipped; images and code are not.
UNSUPPORTED_SUFFIXES = frozenset(
    {
        *(".doc", ".ppt", ".xls", ".odp", ".ods", ".rtf", ".pages", ".one", ".chm", ".mht", ".mhtml"),
        *(".djvu", ".mobi", ".xps", ".tex", ".texi", ".texinfo", ".typ", ".dita", ".dbk", ".docbook"),
        *(".sgml", ".org", ".pod", ".rdoc", ".textile", ".mediawiki", ".wiki", ".creole", ".man"),
    }
)


def get_document_suffix(name: str) -> str:
    """Return the suffix of `name` in `CONVERTERS` or `UNSUPPORTED_SUFFIXES`, or "" if it has none."""
    return _match_suffix(name.rpartition("/")[2].partition(".")[2])


@lru_cache(256)
def _match_suffix(extensions: str) -> str:
    parts = extensions.lower().split(".")
    candidates = ("." + ".".join(parts[-2:]), f".{parts[-1]}")
    return next(
        (suffix for suffix in candidates if suffix in CONVERTERS or suffix in UNSUPPORTED_SUFFIXES), ""
    )


def load_converter(suffix: str) -> Converter:
    converter: Converter = resolve_name(f"docmcp_lab.sources.{CONVERTERS[suffix]}")
    return converter


def describe_unsupported_format(format_name: str) -> str:
    return f"there is no reader for {format_name} files; convert it to Markdown or HTML"
