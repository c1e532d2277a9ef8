import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab import DocmcpError
from docmcp_lab.core.records import Page
from docmcp_lab.core.text.tokens import count_tokens
from docmcp_lab.serving import reading
from docmcp_lab.serving.reading import format_page_reply

FOOTER = re.compile(r"\n\n---\nPart \d+ of (\d+) of ")
GUIDE = (
    "# Guide\n\nIntro.\n\n## Linux\n\n### Set-up\n\napt\n\n```\n# no heading\n```\n\n"
    "## macOS\n\n### Set-up\n\nbrew\n"
)


def page(markdown):
    return Page("guide.md", "Guide", markdown, set="docs")


def parts(markdown, **options):
    first = format_page_reply(page(markdown), **options)
    count = int(found[1]) if (found := FOOTER.search(first)) else 1
    replies = [format_page_reply(page(markdown), part=part, **options) for part in range(1, count + 1)]
    return [FOOTER.split(reply)[0] for reply in replies]


@pytest.mark.parametrize(
    ("section", "text"),
    [
        ("Linux", "## Linux\n\n### Set-up\n\napt\n\n```\n# no heading\n```\n\n"),
        ("## MACOS", "## macOS\n\n### Set-up\n\nbrew\n"),
        ("#set-up-1", "### Set-up\n\nbrew\n"),
        ("macOS > Set-up", "### Set-up\n\nbrew\n"),
        ("Guide > macOS > Set-up", "### Set-up\n\nbrew\n"),
    ],
)
def test_a_section_is_found_by_heading_anchor_or_path(section, text):
    assert format_page_reply(page(GUIDE), section=section) == text


def test_an_unknown_section_or_part_says_what_there_is():
    with pytest.raises(DocmcpError, match=r"(?s)Did you mean 'Linux'.*#set-up-1"):
        format_page_reply(page(GUIDE), section="Linix")
    with pytest.raises(DocmcpError, match="from 1 to 1"):
        format_page_reply(page(GUIDE), part=2)


def test_an_anchor_chooses_a_section_only_of_a_long_page():
    assert format_page_reply(page(GUIDE), anchor="macos") == GUIDE
    long = GUIDE + "## Rest\n\n" + "word " * 10_000
    assert format_page_reply(page(long), anchor="macos") == "## macOS\n\n### Set-up\n\nbrew\n"


@pytest.mark.parametrize(
    "markdown",
    ["語" * 40_000, "```\n" + "x = 1\n" * 20_000 + "```\n", "".join(f"## H{n}\n\n" for n in range(6000))],
    ids=["one line", "one fence", "only headings"],
)
def test_any_shape_of_page_stays_under_budget(markdown):
    assert count_tokens(format_page_reply(page(markdown))) < 9000
    assert "".join(parts(markdown)) == markdown


@given(st.lists(st.sampled_from(["# A\n", "## B\n", "\n", "```\n", "word " * 9, "語" * 50, "\r\n", "- x\n"])))
def test_parts_join_to_the_exact_page(pieces):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "PART_TOKENS", 24)
        found = parts("".join(pieces))
    assert "".join(found) == "".join(pieces)
    assert all(0 < count_tokens(part) <= 24 for part in found) or not pieces
