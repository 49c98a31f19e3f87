"""The one place that sets Numba's options."""

import hashlib
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.sigutils import normalize_signature
from numba.extending import intrinsic, register_jitable

P = ParamSpec("P")
R = TypeVar("R")

# Enough freedom to vectorize sums, while NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use, release the GIL, and keep the machine code on disk where a folder is writable."""
    compiled = numba.njit(function, nogil=True, fastmath=_FAST_MATH, error_model="numpy", no_cfunc_wrapper=True)
    # This hook would import every package that extends Numba. Compiling still does, and loading needs none of them.
    compiled._compilation_chain_init_hook = lambda: None
    with suppress(RuntimeError, OSError):
        compiled._cache = _Cache(function)
    return cast(Callable[P, R], compiled)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """A part of a kernel's inner loop, compiled into its caller."""
    options = {"forceinline": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    return cast(Callable[P, R], register_jitable(**options)(function))


def instruction(typing: Callable[..., Any]) -> Callable[..., Any]:
    """A function for kernels that emits LLVM's own instructions, by Numba's `intrinsic`."""
    compiled: Callable[..., Any] = intrinsic(typing)
    return compiled


class _Files(CompileResultCacheImpl):  # type: ignore[misc]
    """Numba notices edits only in a kernel's own file, and lets all CPU types that share a disk write one index."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._digest = _digest(Path(inspect.getfile(function)))
        super().__init__(function)

    def get_filename_base(self, *arguments: str) -> str:
        return f"{super().get_filename_base(*arguments)}.{self._digest}"


class _Cache(FunctionCache):  # type: ignore[misc]
    """A damaged entry or a full disk costs one compilation, and never the job."""

    _impl_class = _Files

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # Numba would first import its whole compiler, though finished code needs only the allocator.
            rtsys.initialize(context)
            found = self._load_overload(signature, context)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None
        # Two processes that save different signatures at once can each take the same file.
        return found if found and found.signature.args == tuple(normalize_signature(signature)[0]) else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


@cache
def _digest(file: Path) -> str:
    """Of this CPU, a file of kernels, and every file of kernels that it imports, however indirectly."""
    sources: dict[Path, bytes] = {}
    unread = {file}
    while unread:
        path = unread.pop()
        sources[path] = source = path.read_bytes()
        names = re.findall(rb"^\s*(?:from|import) anchorflow\.kernels\.?(\w*)", source, re.MULTILINE)
        unread |= {each for name in names for each in Path(__file__).parent.glob(f"{name.decode() or '*'}.py")}
        unread -= sources.keys()
    cpu = repr((cpu_target.target_context.codegen().magic_tuple(), numba.__version__))
    return hashlib.sha256(b"".join([cpu.encode(), *sorted(sources.values())])).hexdigest()[:16]
