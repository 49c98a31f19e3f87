"""Undo what exports do to text: escapes, words broken at a line's end, and UTF-8 that was decoded twice.

A kernel marks the few documents that may need it, so clean text is never handled here.
"""

import re

import numpy as np

from anchorflow.arrays import Integers
from anchorflow.corpus.tokenizing.words import frozen, offsets_of
from anchorflow.kernels.tokenizer import BROKEN_WORD, ESCAPE, MOJIBAKE, SPARE_BYTES, find_leftovers

# TeX's commands that look like an escaped line break or tab.
_TEX = """
    n(?:abla|e|eg|eq|ew(?:command|line|page)|o(?:indent|limits|number|rm|t|tin)|u) | r[a-z]+
    | t(?:ag|anh?|au|ext[a-z]*|frac|heta|ilde|imes|iny|itle|op?|riangle[a-z]*|t)
"""
_BACKSLASH = re.compile(
    rf"""
    \\ (?: (?P<path> (?<=\b[C-Hc-h]:\\) \S* ) | (?P<tex> (?:{_TEX}) (?![a-z]) )
    | \\{{0,3}} (?: (?P<space> [nrt] ) | U (?P<wide> 000[0-9a-fA-F]{{5}} )
        | u (?P<units> [0-9a-fA-F]{{4}} (?: \\{{1,4}} u [0-9a-fA-F]{{4}} )* )
        | x (?P<bytes> [0-9a-fA-F]{{2}} (?: \\{{1,4}} x [0-9a-fA-F]{{2}} )* ) ) )
    """,
    re.VERBOSE,
)
# Excel's form of a control character, which a second export escapes again.
_EXCEL = re.compile(r"_x00(?:5[fF]_x00)*([01][0-9a-fA-F])_")
_BROKEN_WORD = re.compile(r"-(?<=[^\W\d_]{2}-) ?[\r\n]{1,3}[ \t]*(?=(\w))")
_SOFT_BREAK = re.compile(r"\xad\s+")


def repaired(data: Integers, offsets: Integers) -> tuple[Integers, Integers]:
    """Documents as bytes and offsets, mended. As for the kernels, SPARE_BYTES follow the last one."""
    signs = np.zeros(len(offsets) - 1, np.uint8)
    find_leftovers(data, offsets, signs)
    if not signs.any():
        return data, offsets
    whole, parts, done, lengths = data.tobytes(), [], 0, np.diff(offsets)
    for row in np.flatnonzero(signs).tolist():
        start, end = offsets[row : row + 2].tolist()
        mended = _mend(whole[start:end].decode(), int(signs[row])).encode(errors="replace")
        parts += [whole[done:start], mended]
        done, lengths[row] = end, len(mended)
    parts += [whole[done : offsets[-1]], bytes(SPARE_BYTES)]
    return frozen(np.frombuffer(b"".join(parts), np.uint8)), offsets_of(lengths)


def _mend(text: str, signs: int) -> str:
    # What an escape hid, the kernel has not seen.
    if signs & ESCAPE:
        plain = _EXCEL.sub(_control_character, _BACKSLASH.sub(_unescape, text))
        signs |= BROKEN_WORD
        signs |= MOJIBAKE * (("\\u00" in text or "\\x" in text) and not plain.isascii())
        text = plain
    if signs & MOJIBAKE:
        from ftfy import fix_encoding

        text = fix_encoding(text)
    if signs & BROKEN_WORD:
        text = _BROKEN_WORD.sub(_rejoin, _SOFT_BREAK.sub("", text).replace("\u2010", "-"))
    return text


def _rejoin(hyphen: re.Match[str]) -> str:
    return "" if hyphen[1].islower() else hyphen[0]


def _control_character(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16))


def _unescape(escape: re.Match[str]) -> str:
    kind = escape.lastgroup
    if kind == "space":
        return "\t" if escape[kind] == "t" else "\n"
    if kind == "wide":
        return chr(int(escape[kind], 16))
    if kind not in ("units", "bytes"):
        return escape[0]
    raw = bytes.fromhex(re.sub(r"\\+[ux]", "", escape[kind]))
    if kind == "units":
        return raw.decode("utf-16-be", "replace")
    # Python prints bytes as their UTF-8, and a string's own unprintable characters as Latin-1.
    text = raw.decode(errors="replace")
    return raw.decode("latin-1") if "\ufffd" in text else text
