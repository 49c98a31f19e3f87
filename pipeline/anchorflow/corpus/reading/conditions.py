"""The language of `--filter`: comparisons of a column with a value, joined by `and` and `or`."""

import re
from typing import NamedTuple

from anchorflow.errors import InputError

_NAME = r"""[^\s'"`=!<>(),]+|"[^"]+"|`[^`]+`"""
_VALUE = r"""[^\s'"=!<>(),]+|'(?:[^']|'')*'|"[^"]*\""""
_CONDITION = re.compile(
    rf"""\s*(?P<column>{_NAME})
    (?: \s*(?P<comparison>==?|!=|<>|<=?|>=?)\s*(?P<value>{_VALUE})
      | \s+(?P<membership>in|not\s+in)\s*\((?P<values>\s*(?:{_VALUE})\s*(?:,\s*(?:{_VALUE})\s*)*)\)
      | \s+(?P<presence>is\s+null|is\s+not\s+null) )
    (?: \s*$ | \s+(?P<joiner>and|or)\s+(?=\S) )""",
    re.IGNORECASE | re.VERBOSE,
)
_SYNONYMS = {"=": "in", "==": "in", "!=": "not in", "<>": "not in"}


class Condition(NamedTuple):
    column: str
    operator: str
    """One of <, <=, >, >=, `in`, `not in`, `is null` and `is not null`."""
    values: tuple[str, ...]


def parse_filter(text: str) -> list[list[Condition]]:
    """Alternatives, each a list of conditions that must all hold. Values stay text until a column gives them a type."""
    alternatives: list[list[Condition]] = [[]]
    position = 0
    while position < len(text):
        match = _CONDITION.match(text, position)
        if not match:
            raise InputError(
                f"cannot read the filter from {text[position:]!r} on. Write conditions such as year >= 2020, "
                "lang in ('en', 'de') or title is not null, and join them with and / or"
            )
        operator = " ".join((match["comparison"] or match["membership"] or match["presence"]).lower().split())
        values = re.findall(_VALUE, match["value"] or match["values"] or "")
        alternatives[-1].append(
            Condition(_unquote(match["column"]), _SYNONYMS.get(operator, operator), tuple(map(_unquote, values)))
        )
        if (match["joiner"] or "").lower() == "or":
            alternatives.append([])
        position = match.end()
    return alternatives


def _unquote(word: str) -> str:
    quote = word[0]
    return word[1:-1].replace(quote * 2, quote) if quote in "'\"`" else word
