"""Try storage calls again when the fault may pass."""

import errno
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import tenacity

from anchorflow.errors import RunError
from anchorflow.runtime.secrets import redact

P = ParamSpec("P")
R = TypeVar("R")

ATTEMPTS = 5
FIRST_PAUSE = 0.5

# s3fs reports a server's 500 as EREMOTEIO, which only Linux defines.
_PASSING_CODES = {"EAGAIN", "EBUSY", "EHOSTUNREACH", "EIO", "ENETDOWN", "ENETUNREACH", "EREMOTEIO", "ESTALE"}
# The network errors of botocore and aiohttp are not OSErrors, and those packages may not be installed.
_PASSING_CLASSES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "TimeoutError",
}
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
_REFUSALS = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError, 410: FileNotFoundError}


def retried(function: Callable[P, R]) -> Callable[P, R]:
    """Repeat a call after a network or server fault. A missing file, a refusal or a full disk fails at once."""

    @functools.wraps(function)
    def persistent(*arguments: P.args, **keywords: P.kwargs) -> R:
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_exception(may_pass),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            # Uneven pauses keep many workers from coming back at the same moment.
            wait=tenacity.wait_random_exponential(FIRST_PAUSE, exp_base=3),
            reraise=True,
        )
        try:
            return attempts(function, *arguments, **keywords)
        except Exception as error:
            # Causes are dropped below because their text may hold a signed URL.
            fault = _underlying(error)
            if may_pass(error):
                raise RunError(_gave_up(fault, arguments)) from None
            if status := _http_status(fault):
                raise _REFUSALS.get(status, RunError)(redact(f"HTTP status {fault}")) from None
            raise

    return persistent


def may_pass(error: BaseException) -> bool:
    fault = _underlying(error)
    if _http_status(fault) in _PASSING_STATUSES or _class_names(fault) & _PASSING_CLASSES:
        return True
    return isinstance(fault, OSError) and errno.errorcode.get(fault.errno or 0) in _PASSING_CODES


def _underlying(error: BaseException) -> BaseException:
    """Over HTTP, fsspec reports any failure to describe a file as a missing file."""
    return error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error


def _http_status(error: Any) -> int | None:
    return error.status if "ClientResponseError" in _class_names(error) else None


def _class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _gave_up(error: BaseException, arguments: tuple[object, ...]) -> str:
    place = f" at {redact(arguments[0])}" if arguments and isinstance(arguments[0], str) else ""
    cause = redact(str(error))
    return f"Storage failed {ATTEMPTS} times{place} ({cause}). Run the job again: finished work is kept."
