"""Try storage calls again when the fault may pass."""

import errno
import functools
import random
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from anchorflow.errors import RunError
from anchorflow.runtime.secrets import redact

P = ParamSpec("P")
R = TypeVar("R")

PAUSES = (0.2, 0.8, 3.0, 8.0)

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


def retried(function: Callable[P, R]) -> Callable[P, R]:
    """Repeat a call after a network or server fault. A missing file, a refusal or a full disk fails at once."""

    @functools.wraps(function)
    def persistent(*arguments: P.args, **keywords: P.kwargs) -> R:
        pauses = list(PAUSES)
        while True:
            try:
                return function(*arguments, **keywords)
            except Exception as error:
                if not _may_pass(error):
                    raise
                if not pauses:
                    # The cause is dropped because its text may hold a signed URL.
                    raise RunError(redact(_gave_up(error, arguments))) from None
            # Uneven pauses keep many workers from coming back at the same moment.
            time.sleep(pauses.pop(0) * random.SystemRandom().uniform(0.5, 1.0))

    return persistent


def _may_pass(error: Exception) -> bool:
    if any(kind.__name__ in _PASSING_CLASSES for kind in type(error).__mro__):
        return True
    return isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in _PASSING_CODES


def _gave_up(error: Exception, arguments: tuple[object, ...]) -> str:
    place = f" at {arguments[0]}" if arguments and isinstance(arguments[0], str) else ""
    return f"Storage failed {len(PAUSES) + 1} times{place} ({error}). Run the job again: finished work is kept."
