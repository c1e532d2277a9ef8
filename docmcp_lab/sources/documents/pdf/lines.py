"""Extracts a PDF page's text as lines of words with positions and fonts."""

import ctypes
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from string import ascii_letters
from typing import Any, NamedTuple

import pypdfium2.raw as pdfium

from docmcp_lab.sources.documents.word_code import MONOSPACE_FONT
from docmcp_lab.sources.limits import check_elements

# PDFium replaces a hyphen at the end of a line by one of these.
_LINE_END_HYPHENS = "\x02\ufffe"
_WORD = re.compile(rf"[^\s\x00{_LINE_END_HYPHENS}]+[{_LINE_END_HYPHENS}]?|[{_LINE_END_HYPHENS}]")
_LIGATURES = ("ff", "fi", "fl", "ffi", "ffl", "st", "st")
_REPLACEMENTS = dict.fromkeys(map(ord, f"{_LINE_END_HYPHENS}−"), "-") | dict(enumerate(_LIGATURES, 0xFB00))
# The narrowest gap between words, in units of the font size.
_MIN_SPACE = 0.15
_BOLD_NAME = re.compile(r"bold|black|heavy|demi|medi$|bx\w*\d", re.IGNORECASE)


@dataclass(eq=False)
class Font:
    """`widths` maps the characters seen so far to their advance, in units of the font size."""

    name: str
    widths: dict[str, float] = field(default_factory=dict)

    @cached_property
    def is_monospace(self) -> bool:
        """Read this only after the last page. Names and flags are unreliable, so widths take precedence."""
        widths = {letter: self.widths[letter] for letter in self.widths.keys() & set(ascii_letters)}
        if widths.keys() & set("iljtfrI") and widths.keys() & set("mwadnopuMW"):
            typical_width = sorted(widths.values())[len(widths) // 2]
            equal_count = sum(math.isclose(width, typical_width, rel_tol=0.04) for width in widths.values())
            return equal_count >= 0.8 * len(widths)
        return MONOSPACE_FONT.search(self.name) is not None

    @cached_property
    def is_bold(self) -> bool:
        return _BOLD_NAME.search(self.name) is not None


class Word(NamedTuple):
    """Text in one font without spaces. Coordinates are in points along and above the text's direction."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    font: Font
    follows_space: bool


@dataclass(eq=False)
class Line:
    page_number: int
    words: list[Word]

    @cached_property
    def text(self) -> str:
        return "".join(" " * word.follows_space + word.text for word in self.words).strip()

    @cached_property
    def main_word(self) -> Word:
        """The longest word, which represents the line's baseline and size."""
        return max(self.words, key=lambda word: len(word.text))

    @property
    def size(self) -> float:
        return round(self.main_word.size, 1)

    @property
    def baseline(self) -> float:
        return self.main_word.baseline

    @property
    def left(self) -> float:
        return self.words[0].left

    @cached_property
    def monospace_share(self) -> float:
        monospace_length = sum(len(word.text) for word in self.words if word.font.is_monospace)
        return monospace_length / sum(len(word.text) for word in self.words)


def get_body_size(lines: list[Line]) -> float:
    """The font size of most of the prose."""
    lengths: Counter[float] = Counter()
    for line in [line for line in lines if line.monospace_share < 1] or lines:
        lengths[line.size] += len(line.text)
    return lengths.most_common(1)[0][0]


class LineExtractor:
    """`fonts` is shared by all pages of a document."""

    def __init__(self, text_page: Any, fonts: dict[str, Font]) -> None:
        # The handle is valid only while `text_page` is referenced.
        self._text_page, self._handle, self._fonts = text_page, text_page.raw, fonts
        self._styles: dict[int | None, tuple[Font, float, float, float]] = {}

    def extract_lines(self, page_number: int) -> list[Line]:
        """Lines are in content order, which is the reading order of typeset columns."""
        character_count = pdfium.FPDFText_CountChars(self._handle)
        check_elements(character_count, "characters on one page")
        codes = (pdfium.FPDFText_GetUnicode(self._handle, index) for index in range(character_count))
        text = "".join(chr(min(code, 0x10FFFF)) for code in codes)
        lines: list[Line] = []
        for match in _WORD.finditer(text):
            for word in self._build_words(text, *match.span()):
                previous = lines[-1].words[-1] if lines else None
                if previous and abs(word.baseline - previous.baseline) < 0.6 * max(word.size, previous.size):
                    lines[-1].words.append(word)
                else:
                    lines.append(Line(page_number, [word]))
        return lines

    def _build_words(self, text: str, start: int, end: int) -> list[Word]:
        """Split `text[start:end]` where its font changes, or where a gap stands for a missing space."""
        first, last = self._read_character(text, start), self._read_character(text, end - 1)
        expected_width = first.size * sum(
            first.font.widths.get(character, 0) for character in text[start:end]
        )
        is_uniform = first.font is last.font and first.baseline == last.baseline
        # Reading every character would take three times as long.
        if is_uniform and abs(last.right - first.left - expected_width) < _MIN_SPACE * first.size:
            words = [first._replace(text=text[start:end], right=last.right)]
        else:
            words = _merge_characters([self._read_character(text, index) for index in range(start, end)])
        return [word._replace(text=_clean_text(word.text)) for word in words]

    def _read_character(self, text: str, index: int) -> Word:
        font, size, cosine, sine = self._get_style(index)
        pdfium.FPDFText_GetCharOrigin(self._handle, index, x := ctypes.c_double(), y := ctypes.c_double())
        pdfium.FPDFText_GetLooseCharBox(self._handle, index, box := pdfium.FS_RECTF())
        advance = abs((box.right - box.left) * cosine) + abs((box.top - box.bottom) * sine)
        font.widths[text[index]] = advance / size
        left, baseline = x.value * cosine + y.value * sine, y.value * cosine - x.value * sine
        return Word(text[index], left, left + advance, baseline, size, font, follows_space=True)

    def _get_style(self, index: int) -> tuple[Font, float, float, float]:
        """The font, size and direction of a character, which all characters of a text object share."""
        text_object = pdfium.FPDFText_GetTextObject(self._handle, index)
        key = ctypes.addressof(text_object.contents) if text_object else None
        if key not in self._styles:
            buffer = ctypes.create_string_buffer(256)
            pdfium.FPDFText_GetFontInfo(self._handle, index, buffer, len(buffer), None)
            pdfium.FPDFText_GetMatrix(self._handle, index, matrix := pdfium.FS_MATRIX())
            name, angle = buffer.value.decode(errors="replace"), math.atan2(matrix.b, matrix.a)
            size = abs(pdfium.FPDFText_GetFontSize(self._handle, index)) * math.hypot(matrix.a, matrix.b)
            font = self._fonts.setdefault(name, Font(name))
            self._styles[key] = font, max(size, 1.0), math.cos(angle), math.sin(angle)
        return self._styles[key]


def _merge_characters(characters: list[Word]) -> list[Word]:
    gaps = [(second.left - first.right) / second.size for first, second in pairwise(characters)]
    letter_spacing = max(min(gaps), 0) if len(gaps) > 1 else 0
    words = characters[:1]
    for character, gap in zip(characters[1:], gaps, strict=True):
        word, follows_space = words[-1], gap - letter_spacing > _MIN_SPACE
        if follows_space or character.font is not word.font or abs(character.baseline - word.baseline) > 1:
            words.append(character._replace(follows_space=follows_space))
        else:
            words[-1] = word._replace(text=word.text + character.text, right=character.right)
    return words


def _clean_text(text: str) -> str:
    """A character outside the Basic Multilingual Plane may arrive as two surrogates."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").translate(_REPLACEMENTS)
