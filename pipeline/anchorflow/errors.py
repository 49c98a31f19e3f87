"""The errors and warnings that users meet."""


class InputError(ValueError):
    """Bad input or usage. The message names the file or setting, the cause and the fix."""


class OutOfRoomError(InputError):
    """The job needs more memory than it has. Unlike other bad input, this leaves its finished work for the next try."""


class UnopenedError(InputError):
    """A listed file that cannot be opened. Its rows are sound for all we know, so it is never skipped."""


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance, or found less than it was asked for."""


class RunError(RuntimeError):
    """Good input, but the cluster, the storage or another job stood in the way. Running again may succeed."""


class RefusedError(RunError, PermissionError):
    """A store would not let the job in. That says nothing about the file that was asked for."""
