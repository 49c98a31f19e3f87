"""Text files: a document in each file, or one on each line."""

import io
import re
from collections.abc import Iterator

import pyarrow as pa

from anchorflow.corpus.columns import DOCUMENT_SCHEMA, TEXT
from anchorflow.corpus.limits import MOST_DOCUMENT_BYTES, check_document_size
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import Shard, chunks_of_lines, decoded, open_decompressed, open_text

_HEADERS = re.compile(rb"(?:\xef\xbb\xbf)?(?:From .*\n)?(?:[!-9;-~]+:.*\n(?:[ \t].*\n)*+)++(?=\r?\n|\Z)")
_MAIL_FIELD = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?(from|to|date|subject|message-id|received|mime-version):")


def read_document(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """The file as one row, whose id is its name."""
    with open_decompressed(shard) as file:
        content = file.read(MOST_DOCUMENT_BYTES + 1)
    check_document_size(len(content))
    if is_mail(shard, content):
        from anchorflow.corpus.formats.mail import as_rows

        yield as_rows([content], options.encoding).add_column(0, "id", pa.array([shard.name]))
    else:
        yield document_row(shard, decoded(io.BytesIO(content), options.encoding).read())


def document_row(shard: Shard, text: str | None) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([{"id": shard.name, "text": text}], DOCUMENT_SCHEMA)


def is_mail(shard: Shard, start: bytes) -> bool:
    """Mail folders give their files no telling name, so a block of mail headers counts too."""
    headers = _HEADERS.match(start)
    fields = {field.lower() for field in _MAIL_FIELD.findall(headers[0])} if headers else set()
    return (b"from" in fields and len(fields) > 2) or (bool(fields) and ".eml" in shard.name.lower())


def read_lines(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """Blank lines are kept as empty documents, so that row numbers stay line numbers."""
    with open_text(shard, options.encoding) as file:
        for chunk in chunks_of_lines(file):
            yield pa.record_batch({"text": pa.array(chunk.removesuffix("\n").split("\n"), TEXT)})
