"""Text files: a document in each file, or one on each line."""

from collections.abc import Iterator

import pyarrow as pa

from anchorflow.corpus.columns import TEXT
from anchorflow.corpus.limits import check_document_size
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import Shard, chunks_of_lines, open_text


def read_document(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """The file as one row, whose id is its name."""
    chunks, size = [], 0
    with open_text(shard, options.encoding) as file:
        for chunk in chunks_of_lines(file):
            size += len(chunk)
            check_document_size(size)
            chunks.append(chunk)
    yield pa.record_batch({"id": pa.array([shard.name]), "text": pa.array(["".join(chunks)], TEXT)})


def read_lines(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """Blank lines are kept as empty documents, so that row numbers stay line numbers."""
    with open_text(shard, options.encoding) as file:
        for chunk in chunks_of_lines(file):
            yield pa.record_batch({"text": pa.array(chunk.removesuffix("\n").split("\n"), TEXT)})
