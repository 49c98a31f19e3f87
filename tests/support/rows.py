"""Read a corpus back as plain Python values."""

from tempfile import TemporaryDirectory

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import read_piece
from anchorflow.corpus.reading.pieces import plan_pieces


def rows_of(pieces, options: ReadOptions, extra=()) -> list[tuple]:
    batches = [batch for piece in pieces for batch in read_piece(piece, options, extra)]
    rows = [tuple(row.values()) for batch in batches for row in batch.to_pylist()]
    assert len(rows) == sum(piece.n_rows for piece in pieces)
    return rows


def read_rows(source, extra=(), **settings) -> list[tuple]:
    """(id, text, *extra) for every row, read with these `ReadOptions`."""
    options = ReadOptions(**settings)
    with TemporaryDirectory() as staging:
        return rows_of(plan_pieces(source, options, staging).pieces, options, extra)
