"""The errors and warnings that users meet."""


class InputError(ValueError):
    """Bad input or usage. The message names the file or setting, the cause and the fix."""


class OutOfRoomError(InputError):
    """The job needs more memory than it has. Unlike other bad input, this leaves its finished work for the next try."""


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance, or found less than it was asked for."""


class RunError(RuntimeError):
    """Good input, but the cluster, the storage or another job stood in the way. Running again may succeed."""
