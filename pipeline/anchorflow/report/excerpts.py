"""Short quotations of a user's text, without the e-mail addresses, phone numbers and card numbers in it."""

import re

EXCERPT_LENGTH = 320

# A cut may split an address or a number, so this much before it is never shown.
_CUT_MARGIN = 100

_ADDRESS = re.compile(r"(?<![\w.%+'-])[\w.%+'-]+[@\uff20][\w-]+(?:\.[\w-]+)*")
# This is quick to look for, and so spares most of a text the pattern below.
_DIGIT_RUN = re.compile(r"[\d+(][\d\s()+./:\u2010-\u2015-]{6,}")
# Dates and times come first, so that their digits do not count toward a number beside them.
_NUMBER = re.compile(
    r"(?P<date>(?<![\d+])(?:(?:19|20)\d\d([-/.])[01]?\d\2[0-3]?\d|[0-3]?\d([-/.])[0-3]?\d\3(?:19|20)\d\d|\d\d?:\d\d)"
    r"(?![-/.]?\d))|\+?\(?\d(?:(?:\)?\s?[-./\u2010-\u2015]?\s?\(?)\d(?!\d?:\d\d))*"
)
# Years, alone or in a range or a list, and decimal fractions.
_HARMLESS = re.compile(r"\(?(?:1\d{3}|20\d\d)(?:\D+(?:1\d{3}|20\d\d))+|\d{1,2}\.\d+|\d{1,6}\.\d{1,3}")
_FEWEST_DIGITS = 7


def masked(text: str) -> str:
    """The text with a placeholder for each e-mail address, and for each number that could be a phone's or a card's.

    >>> masked("Ask ann@example.org or +1 (555) 010-9999 by 2024-05-17.")
    'Ask [e-mail] or [number] by 2024-05-17.'
    """
    if "@" in text or "\uff20" in text:
        text = _ADDRESS.sub("[e-mail]", text)
    return _DIGIT_RUN.sub(lambda run: _NUMBER.sub(_masked_number, run[0]), text)


def _masked_number(match: re.Match[str]) -> str:
    number = match[0]
    if match["date"] or sum(map(str.isdigit, number)) < _FEWEST_DIGITS or _HARMLESS.fullmatch(number):
        return number
    return "([number]" if number.count("(") > number.count(")") else "[number]"


def excerpt(text: str, length: int = EXCERPT_LENGTH) -> str:
    """The text's opening: masked, on one line, and cut to about this length."""
    return clipped(masked_line(text, 4 * length), length)


def masked_line(text: str, length: int) -> str:
    """Up to about this many characters of the text, masked and on one line."""
    read = length + _CUT_MARGIN
    head = text.lstrip()[: 2 * read]
    line = " ".join(head.split())
    is_whole = len(line) <= read and len(head) < 2 * read
    return masked(line) if is_whole else masked(line[:read])[:-_CUT_MARGIN] + "…"


def clipped(text: str, length: int) -> str:
    """The text on one line, cut to about this length, between words where it has spaces."""
    line = text if text.isalnum() else " ".join(text[: 4 * length].split())
    if len(line) <= length:
        return line
    space = line.rfind(" ", length * 4 // 5, length)
    return line[: space if space > 0 else length].rstrip(".,:;") + "…"
