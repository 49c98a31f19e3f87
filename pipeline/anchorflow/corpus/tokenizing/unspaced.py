"""Word breaks in the scripts that are written without spaces, by ICU's dictionaries.

ICU's own breaker makes a Python string of each word and holds the GIL. So runs of plain ideographs, which is nearly all
of Chinese, go to a kernel that searches the same dictionary by the same rule and finds the same words.
"""

import ctypes
from functools import cache

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.tokenizing.characters import classes, text_of
from anchorflow.corpus.tokenizing.words import frozen
from anchorflow.kernels.spelling import break_ideographs

_IDEOGRAPHS = "\u3400-\u4dbf\u4e00-\u9fff"
HAN = f"\u3005\u3007{_IDEOGRAPHS}\uf900-\ufaff\U00020000-\U000323af"
_KANA = "\u3041-\u309a\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff"
_THAI_LAO_MYANMAR_KHMER = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"
UNSPACED = HAN + _KANA + _THAI_LAO_MYANMAR_KHMER

_FIRST_UNSPACED = ord(min(UNSPACED.replace("-", "")))
_FOR_THE_KERNEL, _FOR_ICU = 1, 2
_SCRIPTS = classes({_FOR_ICU: f"[{UNSPACED}]", _FOR_THE_KERNEL: f"[{_IDEOGRAPHS}]"})
# From dictionarydata.h: a UCharsTrie that holds values.
_TRIE_WITH_COSTS = 9


def space_out(codes: Integers) -> Integers:
    """Put a space before and after each word of these scripts. `codes` must start and end with a space."""
    if not _SCRIPTS[codes[codes >= _FIRST_UNSPACED]].any():
        return codes
    scripts = _SCRIPTS[codes]
    is_break = np.diff(scripts > 0, prepend=False)
    starts, ends = np.flatnonzero(is_break).reshape(-1, 2).T
    trie = _dictionary()
    is_plain = (np.maximum.reduceat(scripts, starts) == _FOR_THE_KERNEL) & (trie is not None)
    if trie is not None and is_plain.any():
        break_ideographs(frozen(codes), starts[is_plain], ends[is_plain], trie, is_break)
    if not is_plain.all():
        _break_by_icu(codes, starts[~is_plain], ends[~is_plain], is_break)
    places = np.cumsum(is_break + np.uint8(1), dtype=np.int64) - 1
    spaced = np.full(places[-1] + 1, ord(" "), np.uint32)
    spaced[places] = codes
    return spaced


def _break_by_icu(codes: Integers, starts: Integers, ends: Integers, is_break: Flags) -> None:
    from icu4py.breakers import WordBreaker

    # Each run takes along the character after it, which becomes a line break.
    sizes = ends + 1 - starts
    line_ends = np.cumsum(sizes)
    places = np.repeat(ends + 1 - line_ends, sizes) + np.arange(line_ends[-1])
    lines = codes[places]
    lines[line_ends - 1] = ord("\n")
    lengths = np.fromiter(map(len, WordBreaker(text_of(lines), "und")), np.int64)
    is_break[places[np.cumsum(lengths) - lengths]] = True


@cache
def _dictionary() -> Integers | None:
    """The trie of ICU's dictionary of Chinese and Japanese, or None where ICU's C API is out of reach."""
    import icu4py.breakers

    # On Linux and macOS, a library's handle also finds the functions of the libraries that it needs.
    library, version = ctypes.CDLL(icu4py.breakers.__file__), icu4py.icu_version_info[0]
    if not hasattr(library, f"udata_open_{version}"):
        return None
    open_data, get_memory = library[f"udata_open_{version}"], library[f"udata_getMemory_{version}"]
    open_data.restype, get_memory.restype = ctypes.c_void_p, ctypes.c_void_p
    handle = open_data(b"ICUDATA-brkitr", b"dict", b"cjdict", ctypes.byref(ctypes.c_int(0)))
    if not handle:
        return None
    address = get_memory(ctypes.c_void_p(handle))
    start, end, _, _, kind = (ctypes.c_int32 * 5).from_address(address)
    units = (ctypes.c_uint16 * ((end - start) // 2)).from_address(address + start)
    return np.array(units, np.int32) if kind == _TRIE_WITH_COSTS else None
