"""Language detection and stop words."""

import re

ENGLISH_STOP_WORDS = frozenset(
    """a about am an and any are as at be been being but by can could d did do does doing for from had has
    have having he her here him his how i if in into is it its just ll m me my of on or our please re s
    she should so some such t than that the their them then there these they this those to us ve was we
    were what when where which who whom why will with would you your""".split()  # noqa: SIM905
)
# English prose is about one third stop words, and other languages share under a tenth by coincidence.
_MIN_STOP_WORD_SHARE = 0.15
_MIN_LETTER_COUNT = 200


def detect_language(sample: str) -> str:
    """An ISO 639 code. Code, bare identifiers and very short samples are classified as English."""
    words = re.findall(r"(?<![\w.])[^\W\d_]{2,}\b(?![.(]\w)", sample)
    prose = [word.lower() for word in words if word[1:].islower() or not word.isascii()]
    non_ascii = [word for word in prose if not word.isascii()]
    # Documentation in other scripts quotes so much English that only non-ASCII words are classified.
    if sum(map(len, non_ascii)) > sum(map(len, prose)) / 4:
        prose = non_ascii
    stop_word_count = sum(word in ENGLISH_STOP_WORDS for word in prose)
    if stop_word_count >= _MIN_STOP_WORD_SHARE * len(prose) or (
        not non_ascii and sum(map(len, prose)) < _MIN_LETTER_COUNT
    ):
        return "en"
    from py3langid import classify

    return str(classify(" ".join(prose))[0])
