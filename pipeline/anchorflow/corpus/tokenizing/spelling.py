"""The Unicode rules: from chunks of text to words, and from a word to the key that its variants share.

These run once for each distinct chunk of a block, on all of them at once, one to a line. No rule crosses a line.
"""

import html
import re
import unicodedata
from functools import partial

import numpy as np
import regex

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.tokenizing.characters import CharacterTable, classes, codes_of
from anchorflow.corpus.tokenizing.unspaced import HAN, UNSPACED, space_out
from anchorflow.corpus.tokenizing.words import Words
from anchorflow.kernels.spelling import DIGIT, FLAG_HALF, LETTER, MARK, PADDING, PICTURE, find_words

LONGEST_WORD = 100

# While words are found, control characters stand for the dots and ampersands of terms, and count as letters.
_HIDDEN_MARKS = str.maketrans(".&", "\x01\x02")
_SHOWN_MARKS = bytes.maketrans(b"\x01\x02", b".&")

_PATTERNS = {
    LETTER: r"[\p{L}\x01\x02]",
    DIGIT: r"\p{Nd}",
    MARK: r"[\p{M}\u200c\u200d]",
    PICTURE: r"[[\p{Emoji_Presentation}\u2600-\u27bf\U0001f300-\U0001faff]&&\p{Extended_Pictographic}]",
    FLAG_HALF: r"\p{Regional_Indicator}",
}
EMOJI = f"{_PATTERNS[FLAG_HALF]}|{_PATTERNS[PICTURE]}"
_KINDS = classes(_PATTERNS)
_PADDING = codes_of(" " * PADDING)

_ENTITY = re.compile(r"&(?:amp;){0,3}(#?\w{1,31};)", re.ASCII)
# Ligatures, Arabic presentation forms, full- and half-width forms, and mathematical letters.
_PRESENTATION_FORMS = re.compile("[\ufb00-\ufdff\ufe70-\uffef\U0001d400-\U0001d7ff]+")
# Soft hyphens, the Arabic stretching stroke, direction marks, variation selectors and skin tones.
_INVISIBLE = re.compile("[\u00ad\u0640\u200e\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff\U0001f3fb-\U0001f3ff]")
_SAME_AS = {"’": "'", "ʼ": "'", "\u2010": "-", "\u2011": "-", "i\u0307": "i"}

_DOMAINS = r"(?:[a-z0-9-]{1,63}+\.){1,5}"
_ADDRESS = regex.compile(
    rf"""
    (?<![a-z0-9]) (?: [a-z]{{2,12}}:// | www\. | mailto: | {_DOMAINS} [a-z]{{2,6}}/ (?<!\.(?:js|net)/) )
        [^\s\u3000-\u303f{UNSPACED}]*
    | (?<![a-z0-9]) {_DOMAINS} (?:com|org|edu|gov|co\.uk) (?![\w@])
    | (?: (?<![a-z0-9]) [[\w.+%-]--[{UNSPACED}]]{{1,64}}+ )? @ [[\w.-]--[{UNSPACED}]]+
    | </?[a-z0-9]{{1,12}}/?>
    """,
    regex.VERBOSE | regex.V1,
)
# French, Italian and Catalan elisions; then English endings; then the Turkish endings of names.
_ELISION = regex.compile(
    r"""
    ' (?<= \b(?:[cdjlmnst]|qu|jusqu|lorsqu|puisqu|un|all|dall|dell|nell|sull|quest|quell)' ) (?=\p{L}{2}|[aày]\b)
    """,
    regex.VERBOSE,
)
_ENDING = regex.compile(
    r"""
    ' (?: (?<=\w') (?:s|d|m|ll|re|ve) | (?<=\w{3}') (?:[ny]?[ae]|[ny]?[ıiuü]n?|n?[dt][ae](?:n|ki)?|y?l[ae]|l[ıiuü]) ) \b
    """,
    regex.VERBOSE,
)
_TERM = re.compile(
    r"""
    (?<![a-z0-9_&]) (?:
        (?P<initials> (?<![a-z0-9]\.) (?:[a-z]|ph) (?:\.[a-z])+ (?![a-z0-9_]) ) \.?
        | (?:[a-z]{1,3}&[a-z] | [a-z]{1,2}&[a-z]{2}) \d*+ (?![a-z_=&])
        | (?:(?<!\.)|[a-z0-9]++) \.net (?![a-z_]) | [a-z0-9]++ \.js (?![a-z0-9_])
        | [a-z]++ -? \d++ (?:\.\d++)++
    )
    """,
    re.VERBOSE | re.ASCII,
)
_SUBSCRIPTS = {chr(0x2080 + digit): str(digit) for digit in range(10)}
# Unicode has two ways to write the vowel am of Thai and Lao, and NFC joins neither.
_VOWEL_AM = re.compile("\u0e4d([\u0e48-\u0e4b]?)\u0e32|\u0ecd([\u0ec8-\u0ecb]?)\u0eb2")
# What becomes of these depends on their neighbours or on the version: they may start an entity, an elision or a
# vowel am, or be the dot of a small i or a subscript.
_DEPENDENT = frozenset("&'\u0e4d\u0ecd\u0307").union(_SUBSCRIPTS)
_COMBINING, _COMPOSING = 1, 2
_MARKS = classes(
    {_COMBINING: r"\P{ccc=0}", _COMPOSING: r"\p{NFC_QC=M}", _COMBINING | _COMPOSING: r"[\P{ccc=0}&&\p{NFC_QC=M}]"}
)
_UNSPACED_RUN = regex.compile(f"[{UNSPACED}]+")
_WORTH_ALONE = regex.compile(rf"[{HAN}\p{{Hangul}}]$|{EMOJI}", regex.V1)
_HAN_CHARACTER = regex.compile(f"[{HAN}]")
_LETTER = regex.compile(r"\p{L}")
# Devanagari's nukta, joiners, and the vowel marks of Hebrew and Arabic: writers may leave all of them out.
_OPTIONAL_MARKS = re.compile("[\u093c\u200c\u200d\u0591-\u05c7\u064b-\u065f\u0670]")
_VARIANT_LETTERS = {"ı": "i", "أ": "ا", "إ": "ا", "آ": "ا", "ی": "ي", "ک": "ك", "\u0901": "\u0902"}


def _replace(text: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def _unescape(entity: re.Match[str]) -> str:
    return html.unescape(f"&{entity[1]}").replace("\n", " ")


def normalize(text: str) -> str:
    """Lower case in NFC, with HTML entities decoded and typographic variants made plain."""
    text = _ENTITY.sub(_unescape, text)
    if text.isascii():
        return text.lower()
    text = _PRESENTATION_FORMS.sub(lambda forms: unicodedata.normalize("NFKC", forms[0]), text)
    lines = _replace(_INVISIBLE.sub("", text).lower(), _SAME_AS).split("\n")
    # Line by line, since nearly all pass NFC's quick check, and one that fails sends its whole string the slow way.
    return "\n".join(map(partial(unicodedata.normalize, "NFC"), lines))


def unify(text: str) -> str:
    """What the second version of the tokenizer adds to `normalize`: plain digits in CO₂, and one form of am."""
    text = _replace(text, _SUBSCRIPTS)
    if "\u0e4d" not in text and "\u0ecd" not in text:
        return text
    return _VOWEL_AM.sub(lambda am: f"{am[2]}\u0eb3" if am[1] is None else f"{am[1]}\u0e33", text)


def _hide_marks(term: re.Match[str]) -> str:
    return (f"{term['initials']}. " if term["initials"] else term[0]).translate(_HIDDEN_MARKS)


def remove_addresses(text: str) -> str:
    """Blank out URLs, e-mail addresses, mentions, and tags that were written with entities."""
    return _ADDRESS.sub(" ", text)


def split_words(lines: str, keep_terms: bool) -> tuple[Words, Integers]:
    """The words and numbers of normalized text, and the line of each. Terms are such as r&d, u.s., .net and pm2.5."""
    if keep_terms:
        lines = _TERM.sub(_hide_marks, lines)
    words, line_of = _find_words(codes_of(_ENDING.sub("", _ELISION.sub(" ", lines))))
    return Words(np.frombuffer(words.data.tobytes().translate(_SHOWN_MARKS), np.uint8), words.offsets), line_of


def split_simple(codes: Integers) -> tuple[Flags, Words, Integers]:
    """Which lines a table can normalize one character at a time; the words of those lines; and the line of each word.

    The lines are raw code points, and hold no address. Most text is this simple, and is spared a pass
    for each rule.
    """
    forms = _FORMS[codes].view(np.uint32)
    line_ends = np.flatnonzero(codes == ord("\n"))
    is_simple = np.ones(len(line_ends), bool)
    is_simple[np.searchsorted(line_ends, np.flatnonzero((forms == 0) | _may_change_in_nfc(forms)))] = False
    words, line_of = _find_words(forms[np.repeat(is_simple, np.diff(line_ends, prepend=-1))])
    return is_simple, words, np.flatnonzero(is_simple)[line_of]


def _may_change_in_nfc(codes: Integers) -> Flags:
    """Marks that compose with the character before them, or that follow a mark and so may be put in another order."""
    marks = _MARKS[codes]
    changes = np.append(False, marks[1:] & marks[:-1] & _COMBINING > 0)
    places = np.flatnonzero(marks[1:] >= _COMPOSING) + 1
    pairs, which = np.unique(codes[places - 1].astype(np.int64) << 32 | codes[places], return_inverse=True)
    stays = [unicodedata.is_normalized("NFC", chr(pair >> 32) + chr(pair & 0xFFFFFFFF)) for pair in pairs.tolist()]
    changes[places] |= ~np.array(stays, bool)[which]
    return changes


def _normal_forms(characters: str) -> Integers:
    """The one character that `normalize` makes of each, or 0 if a rule of any version needs more than that."""
    forms = normalize("\0".join(characters)).split("\0")
    # At the end of a word, a capital sigma takes another small form.
    forms = ["" if form == "σ" != raw else form for raw, form in zip(characters, forms, strict=True)]
    return np.array([ord(form) if len(form) == 1 and form not in _DEPENDENT else 0 for form in forms])


_FORMS = CharacterTable(_normal_forms, np.int32)


def _find_words(codes: Integers) -> tuple[Words, Integers]:
    codes = space_out(np.concatenate([_PADDING, codes, _PADDING]))
    data, (offsets, line_of) = np.empty(4 * len(codes), np.uint8), np.empty((2, len(codes)), np.int64)
    count = find_words(codes, _KINDS[codes], data, offsets, line_of)
    return Words(data[: offsets[count]], offsets[: count + 1]), line_of[:count]


def is_word(token: str) -> bool:
    """Whether a token can say something about a topic: numbers, lone letters and the mark of a retweet cannot."""
    if 1 < len(token) <= LONGEST_WORD and (token.isalpha() or _LETTER.search(token)):
        return token != "rt"
    return _WORTH_ALONE.match(token) is not None


def is_han_character(token: str) -> bool:
    return len(token) == 1 and _HAN_CHARACTER.match(token) is not None


def is_unspaced(token: str) -> bool:
    return _UNSPACED_RUN.fullmatch(token) is not None


def fold(lines: str) -> str:
    """What the spellings of one word share: straße and strasse, ışık and işik, Arabic with and without vowels."""
    return _replace(_OPTIONAL_MARKS.sub("", lines.casefold()), _VARIANT_LETTERS)
