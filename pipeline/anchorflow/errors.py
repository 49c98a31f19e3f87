"""The errors and warnings that users meet."""


class InputError(ValueError):
    """Bad input or usage. The message names the file or setting, the cause and the fix."""


class RetryableInputError(InputError):
    """The job was right so far, and cannot go on as things stand. Its finished work is kept for the next attempt."""


class ConvergenceWarning(UserWarning):
    """A solver stopped short of its tolerance, or found less than it was asked for."""


class RunError(RuntimeError):
    """Good input, but the cluster, the storage or another job stood in the way. Running again may succeed."""
