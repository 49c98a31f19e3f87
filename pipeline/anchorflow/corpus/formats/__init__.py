"""A reader for each format but Parquet. A new format is one module here, named in `corpus.options.FORMATS`."""

from collections.abc import Iterator
from pkgutil import resolve_name

import pyarrow as pa

from anchorflow.corpus.options import FORMATS, ReadOptions
from anchorflow.corpus.shards import Shard


def read_file(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """All of a shard's rows, in batches of one schema. Only its own format's libraries are imported."""
    batches: Iterator[pa.RecordBatch] = resolve_name(f"{__name__}.{FORMATS[shard.format].reader}")(shard, options)
    return batches
