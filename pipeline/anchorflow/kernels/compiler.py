"""The one place that sets Numba's options."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.extending import intrinsic, register_jitable

P = ParamSpec("P")
R = TypeVar("R")

# Enough freedom to vectorize sums, while NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use, release the GIL, and keep the machine code on disk where a folder is writable.

    Numba notices edits only in a kernel's own file, so a kernel calls only kernels of the same file.
    """
    compiled = numba.njit(function, nogil=True, fastmath=_FAST_MATH, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Callable[P, R], compiled)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """A part of a kernel's inner loop, compiled into its caller."""
    options = {"forceinline": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    return cast(Callable[P, R], register_jitable(**options)(function))


def instruction(typing: Callable[..., Any]) -> Callable[..., Any]:
    """A function for kernels that emits LLVM's own instructions, by Numba's `intrinsic`."""
    compiled: Callable[..., Any] = intrinsic(typing)
    return compiled
