"""The sizes that the reader works to."""

from anchorflow.errors import InputError

PIECE_BYTES = 16 * 2**20
"""The text that one task reads."""

MOST_DOCUMENT_BYTES = 64 * 2**20


def check_document_size(n_bytes: float) -> None:
    if n_bytes > MOST_DOCUMENT_BYTES:
        raise document_too_large()


def document_too_large() -> InputError:
    return InputError(
        f"A document is larger than the limit of {MOST_DOCUMENT_BYTES // 2**20} MiB. Cut it into several rows."
    )
