"""Try storage calls again when the fault may pass, and give every store's failures the same few errors."""

import errno
import functools
import random
import time
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from anchorflow.errors import InputError, RefusedError, RunError
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.transfers import store_in_use, waiting

P = ParamSpec("P")
R = TypeVar("R")

ATTEMPTS = 5
FIRST_PAUSE = 0.5

# s3fs reports a server's 500 as EREMOTEIO, which only Linux defines.
_PASSING_CODES = {"EAGAIN", "EBUSY", "EHOSTUNREACH", "EIO", "ENETDOWN", "ENETUNREACH", "EREMOTEIO", "ESTALE"}
# The errors of botocore, aiohttp and Azure are not OSErrors, and those packages may not be installed.
# gcsfs and Azure's client repeat a request themselves, so their server errors are not repeated here.
_PASSING_CLASSES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "TimeoutError",
}
_REFUSING_CLASSES = {"ClientAuthenticationError", "NoCredentialsError", "PermissionError"}
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}


def retried(function: Callable[P, R]) -> Callable[P, R]:
    """Repeat a call after a network or server fault. A missing file, a refusal or a full disk fails at once."""

    @functools.wraps(function)
    def persistent(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            if not may_pass(error):
                raise
        # Nearly every call succeeds at once, so most jobs never load tenacity.
        import tenacity

        time.sleep(random.uniform(0, FIRST_PAUSE))
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_exception(may_pass),
            stop=tenacity.stop_after_attempt(ATTEMPTS - 1),
            # Uneven pauses keep many workers from coming back at the same moment.
            wait=tenacity.wait_random_exponential(3 * FIRST_PAUSE, exp_base=3),
            reraise=True,
        )
        try:
            return attempts(function, *arguments, **keywords)
        except Exception as error:
            if not may_pass(error):
                raise
            place = f" at {arguments[0]}" if arguments and isinstance(arguments[0], str) else ""
            # Causes are dropped, here and below, because their text may hold a signed URL.
            raise RunError(
                f"Storage failed {ATTEMPTS} times{redact(place)} ({_cause(error)}). "
                "Run the job again: finished work is kept."
            ) from None

    return persistent


@retried
def request(url: str, call: Callable[[], R]) -> R:
    """Make a call to a distant store. Whatever its library raises, no failure can be mistaken for a file's fault."""
    store_in_use.set()
    try:
        with waiting():
            return call()
    except Exception as error:
        fault = _underlying(error)
        status = _status(fault)
        if may_pass(error) or isinstance(error, InputError | RunError | MemoryError | FileExistsError):
            raise
        # gcsfs reports status 403 as a bare OSError.
        if status in (401, 403) or _class_names(fault) & _REFUSING_CLASSES or str(fault).startswith("Forbidden"):
            fix = "Check the credentials and their permissions, on the workers too."
            raise RefusedError(f"The store refused access to {redact(url)} ({_cause(error)}). {fix}") from None
        if status in (404, 410) or (status is None and isinstance(error, FileNotFoundError | NotADirectoryError)):
            raise FileNotFoundError(_cause(error)) from None
        fix = "Check the store's settings, and run the job again: finished work is kept."
        raise RunError(f"Storage failed at {redact(url)} ({_cause(error)}). {fix}") from None


def may_pass(error: BaseException) -> bool:
    fault = _underlying(error)
    names = _class_names(fault)
    if names & _PASSING_CLASSES or ("ClientResponseError" in names and _status(fault) in _PASSING_STATUSES):
        return True
    return isinstance(fault, OSError) and errno.errorcode.get(fault.errno or 0) in _PASSING_CODES


def _underlying(error: BaseException) -> BaseException:
    """Over HTTP, fsspec reports any failure to describe a file as a missing file."""
    return error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error


def _status(error: Any) -> int | None:
    """The HTTP status, under the name that aiohttp, Azure or gcsfs gives it."""
    found = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return next((status for status in found if isinstance(status, int)), None)


def _class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _cause(error: BaseException) -> str:
    fault = _underlying(error)
    return " ".join(redact(str(fault)).split())[:300] or type(fault).__name__
