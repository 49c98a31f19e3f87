"""Text files: a document in each file, or one on each line."""

from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from anchorflow.corpus.limits import MOST_DOCUMENT_BYTES, check_document_size
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.columns import TEXT
from anchorflow.corpus.reading.shards import Shard, open_text

CHUNK_CHARACTERS = 2**20


def read_document(shard: Shard, encoding: str, text: bool) -> pa.RecordBatch:
    """The file as one row, whose id is its name. Without `text` the file stays closed."""
    content = None
    if text:
        with open_text(shard, encoding) as file:
            content = "".join(_whole_document(file))
    return pa.record_batch({"id": pa.array([shard.name]), "text": pa.array([content], TEXT)})


def _whole_document(file: IO[str]) -> Iterator[str]:
    size = 0
    for chunk in chunks_of_lines(file):
        size += len(chunk)
        check_document_size(size)
        yield chunk


def read_lines(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """Blank lines are kept as empty documents, so that row numbers stay line numbers."""
    with open_text(shard, options.encoding) as file:
        for chunk in chunks_of_lines(file):
            yield pa.record_batch({"text": pa.array(chunk.removesuffix("\n").split("\n"), TEXT)})


def chunks_of_lines(file: IO[str]) -> Iterator[str]:
    """The rest of a file in chunks that end at line ends."""
    while chunk := file.read(CHUNK_CHARACTERS):
        yield chunk + next(lines_of(file), "")


def lines_of(file: IO[str]) -> Iterator[str]:
    """An endless line is refused before it fills memory."""
    while line := file.readline(MOST_DOCUMENT_BYTES + 1):
        check_document_size(len(line))
        yield line
