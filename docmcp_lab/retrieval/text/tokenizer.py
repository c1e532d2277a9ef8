"""Text to keyword terms: stemmed words, identifiers and their parts, operators, and CJK character pairs."""

import re
import threading
import unicodedata
from typing import NamedTuple

import Stemmer

from docmcp_lab.retrieval.text.language import ENGLISH_STOP_WORDS

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Python's \w lacks the combining vowels of Indic scripts.
_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"
_SYMBOLS = "-=<>!&|?:+*/%^~.@$"
# `??` or `=>` between spaces, quotes or brackets. One symbol counts only as code or at the start of a text.
_SYMBOL = f"[{_SYMBOLS}]"
_OPERATOR = rf"{_SYMBOL}(?:(?<![^\s`'\"(].){_SYMBOL}{{1,2}}(?![^\s`'\"),])|(?<=`.)(?=`)|(?<=^.)(?!\S))"
# A name keeps its punctuation: `--force`, `$ref`, `@cache`, `std::vector`, `C++`, `fetch!`, `empty?`.
_NAME = (
    r"(?:(?<![\w-])(?:--?|[$@#](?!\d)|%(?=[a-z][a-z])))?{letter}+(?:(?:[.-]|::){letter}+)*"
    r"(?:(?:\+\+|#|[!?](?![=.!?]))(?!\w))?"
)
# Wide ranges take milliseconds to compile, so each _PATTERN is compiled at the first text that is not ASCII.
_WORD_PATTERN = f"[{_UNSPACED}]+|{_NAME.format(letter=_LETTER)}|{_OPERATOR}"
_ASCII_WORD = re.compile(f"{_NAME.format(letter=r'\w')}|{_OPERATOR}", re.ASCII)
_SENTENCE_END = re.compile(r"(?<=\w)[!?](?![`(/]| +[a-z])")
_PART_BOUNDARY = re.compile(
    r"[_.:-]+|(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})"
)
_UNSPACED_PATTERN = f"[{_UNSPACED}]"
# Marks that writers may omit: accents, the soft hyphen, Hebrew points, Arabic vowels and the tatweel.
_OPTIONAL_MARK = re.compile(
    "[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
    "\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06dc\u06df-\u06e4\u06e7\u06e8\u06ea-\u06ed]"
)
# A word of one character has no pair without its particle: Korean 키를, Japanese 鍵を.
_ONE_CHARACTER_STEM_PATTERN = (
    "^[가-힣](?=(?:[이가을를의와과로에]|으로|에서|에게|부터|까지|보다|처럼|마다|이?나|이?란|이?랑)?[은는도만의]?$)"
    "|(?<![\u3400-\u9fff])[\u3400-\u9fff](?=[\u3041-\u3096])"
)
_VERSION_PREFIX = re.compile(r"^[vV](?=\d+\.\d)")
_MAX_WORD_LENGTH = 120


class Terms(NamedTuple):
    """The index terms of one word. Word pairs are made of `parts` alone."""

    parts: tuple[str, ...]
    wholes: tuple[str, ...] = ()
    stop_words: tuple[str, ...] = ()


def split_words(text: str) -> list[str]:
    """The words and identifiers of `text`, as written."""
    if text.isascii():
        return _ASCII_WORD.findall(text)
    return re.findall(_WORD_PATTERN, _OPTIONAL_MARK.sub("", unicodedata.normalize("NFKC", text)))


def split_phrase(text: str) -> list[str]:
    """As `split_words`, for a query or heading: a `?` or `!` that ends a sentence is no part of a name."""
    words = split_words(text)
    return words if len(words) <= 2 else split_words(_SENTENCE_END.sub("", text))


def list_qualified_names(name: str) -> list[str]:
    """The name, then without each qualifier in turn: `pd.read_csv` is also `read_csv`."""
    return [name, *(name[separator.end() :] for separator in re.finditer(r"(?:\.|::)(?=\D)", name))]


def strip_sigils(word: str) -> str:
    """`$ref` becomes `ref`, and `fetch!` becomes `fetch`."""
    return word.lstrip("$@#%").rstrip("!?")


def fold_word(word: str) -> str:
    """`word` without case and accents: Größe becomes grosse."""
    if word.isascii():
        return word.lower()
    return unicodedata.normalize("NFC", _OPTIONAL_MARK.sub("", unicodedata.normalize("NFD", word.casefold())))


def fold_name(name: str) -> str:
    """The key of an inexact match, which ignores case, accents and sigils."""
    return fold_word(strip_sigils(name) or name)


class Tokenizer:
    def __init__(self, language: str = "en") -> None:
        self._lock = threading.Lock()  # a stemmer keeps state between calls
        try:
            self._stemmer = Stemmer.Stemmer(language, 0)
        except KeyError:
            # Languages without a stemmer, such as Japanese, quote English terms in their documentation.
            self._stemmer = Stemmer.Stemmer("en", 0)

    def get_terms(self, word: str) -> Terms:
        if not word.isascii() and re.match(_UNSPACED_PATTERN, word):
            pairs = tuple(word[index : index + 2] for index in range(len(word) - 1))
            stems = tuple(re.findall(_ONE_CHARACTER_STEM_PATTERN, word))
            # Other single characters are searched like stop words: only by a query that has nothing else.
            return Terms(pairs, stems, tuple(word)) if pairs else Terms((word,))
        if not word.strip(_SYMBOLS):
            return Terms((), (word,))
        if (name := strip_sigils(word)) != word:
            terms = self.get_terms(name)
            return terms._replace(wholes=(*terms.wholes, fold_word(word[:_MAX_WORD_LENGTH])))
        word = _VERSION_PREFIX.sub("", word[:_MAX_WORD_LENGTH])
        parts = [fold_word(part) for part in _PART_BOUNDARY.split(word) if part]
        wholes = []
        if parts != [fold_word(word)]:
            # `pd.read_csv` is also `read_csv`, and `--dry-run` is also `dry_run` and `dryRun`.
            segments = [word, *re.split(r"\.|::", word)]
            wholes = [
                fold_word(re.sub("[_-]", "", part))
                for part in segments
                if _PART_BOUNDARY.search(part.strip("-_"))
            ]
            wholes += [fold_word(word)] if word[0] in "-_" else []
        with self._lock:
            return Terms(
                tuple(self._stemmer.stemWords([part for part in parts if part not in ENGLISH_STOP_WORDS])),
                tuple(dict.fromkeys(self._stemmer.stemWords(wholes))),
                tuple(f" {part}" for part in parts if part in ENGLISH_STOP_WORDS),
            )
