import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading import cutting, staging
from anchorflow.corpus.reading.batches import pick_rows, read_piece
from anchorflow.corpus.reading.pieces import Piece, plan_pieces, remove_unused_staging
from anchorflow.corpus.shards import describe, pack_rows
from anchorflow.errors import InputError, RunError
from anchorflow.runtime import storage
from tests.support.corpora import write_shard, write_texts
from tests.support.rows import read_rows, rows_of
from tests.support.s3 import upload

PLAIN = ReadOptions()


def texts(count, start=0):
    return [f"document {row} " * 20 for row in range(start, start + count)]


def plan(folder, known=(), options=PLAIN):
    return plan_pieces(folder / "corpus", options, str(folder / "staging"), known)


@pytest.fixture
def small_pieces(monkeypatch):
    for module in (cutting, staging):
        monkeypatch.setattr(module, "PIECE_BYTES", 40_000)
    monkeypatch.setattr(staging, "BATCH_BYTES", 10_000)


@given(st.lists(st.tuples(st.integers(0, 900), st.sampled_from([7, 100, 10_000])), min_size=1, max_size=4))
def test_every_row_is_read_once_and_in_order(tmp_path_factory, shards):
    folder = tmp_path_factory.mktemp("cut")
    expected = [("0.parquet:0", "first")]
    write_shard(folder / "0.parquet", text=["first"])
    for number, (n_rows, group_rows) in enumerate(shards, 1):
        table = pa.table({"text": pa.array(texts(n_rows), pa.string())})
        pq.write_table(table, folder / f"{number}.parquet", row_group_size=group_rows)
        expected += [(f"{number}.parquet:{row}", text) for row, text in enumerate(texts(n_rows))]
    assert read_rows(folder) == expected


def test_a_small_corpus_gives_several_pieces(tmp_path):
    write_texts(tmp_path / "corpus", texts(1000))
    pieces = plan(tmp_path).pieces
    assert len(pieces) == len({piece.name for piece in pieces}) == len({piece.key for piece in pieces}) == 6
    assert len(rows_of(pieces, PLAIN)) == 1000


def test_pieces_grow_only_in_a_huge_corpus():
    assert [cutting.piece_bytes(gibibytes * 2**30) // 2**20 for gibibytes in (1, 100, 625, 3000)] == [16, 16, 64, 128]


def test_tiny_shards_share_pieces_and_batches_within_a_partition(tmp_path):
    for year in (2020, 2021):
        write_texts(tmp_path / f"corpus/year={year}", ["tiny"] * 60, shards=60)
    pieces = plan(tmp_path).pieces
    assert [piece.partition for piece in pieces] == ["year=2020", "year=2021"]
    assert [len(batch) for piece in pieces for batch in read_piece(piece, PLAIN)] == [60, 60]


def test_picking_rows_opens_only_their_shards(tmp_path):
    write_texts(tmp_path / "corpus", list("abcdef"), shards=3)
    (piece,) = plan(tmp_path).pieces
    (tmp_path / "corpus/part-00001.parquet").unlink()
    assert list(pick_rows(piece, PLAIN, [5, 0, 4, 5])) == [(0, 0, "a"), (4, 4, "e"), (5, 5, "f")]


@pytest.mark.usefixtures("small_pieces")
def test_a_huge_row_group_is_copied_once_into_pieces(tmp_path):
    write_shard(tmp_path / "corpus/huge.parquet", text=texts(3000), label=range(3000))
    pieces = plan(tmp_path).pieces
    assert max(piece.n_bytes for piece in pieces) < 80_000
    assert all(piece.slices[0].staged_url for piece in pieces)
    assert rows_of(pieces, PLAIN, ["label"]) == [(f"huge.parquet:{n}", text, n) for n, text in enumerate(texts(3000))]

    written = {file: file.stat().st_mtime_ns for file in (tmp_path / "staging").iterdir()}
    assert plan(tmp_path).pieces == pieces
    remove_unused_staging(str(tmp_path / "staging"), [file.name for file in written], pieces)
    assert {file: file.stat().st_mtime_ns for file in (tmp_path / "staging").iterdir()} == written

    remove_unused_staging(str(tmp_path / "staging"), [file.name for file in written], [])
    assert not list((tmp_path / "staging").iterdir())
    assert len(rows_of(plan(tmp_path, pieces).pieces, PLAIN)) == 3000


def test_receipts_are_gone_before_any_part_is_removed(tmp_path, monkeypatch):
    rounds = []
    monkeypatch.setattr(storage, "remove_files", lambda urls: rounds.append([url.rpartition(".")[2] for url in urls]))
    staging.remove_other_copies(str(tmp_path), ["a.00000.parquet", "a.json", "b.00000.parquet", "b.json"], [])
    assert rounds == [["json"] * 2, ["parquet"] * 2]


def test_dictionary_coding_does_not_hide_the_size_of_the_text(tmp_path):
    write_texts(tmp_path / "corpus", ["the same again " * 200] * 2000)
    assert sum(piece.n_bytes for piece in plan(tmp_path).pieces) == pytest.approx(6e6, rel=0.05)


def test_known_pieces_are_kept_unopened_and_the_rest_planned_again(tmp_path, monkeypatch):
    corpus = tmp_path / "corpus"
    write_shard(corpus / "big.parquet", text=texts(2000))
    for name in "abc":
        write_shard(corpus / f"{name}.parquet", text=[name])
    known = [Piece.model_validate_json(piece.model_dump_json()) for piece in plan(tmp_path).pieces]
    assert [piece.key for piece in plan(tmp_path, known[:3]).pieces] == [piece.key for piece in known]

    write_shard(corpus / "a.parquet", text=["changed"])
    (corpus / "c.parquet").unlink()
    write_shard(corpus / "d.parquet", text=["d"])
    opened = []
    monkeypatch.setattr(
        cutting, "open_parquet", lambda shard, _: opened.append(shard.url) or staging.open_parquet(shard)
    )
    pieces = plan(tmp_path, known).pieces
    assert sorted(url.rpartition("/")[2] for url in opened) == ["a.parquet", "b.parquet", "d.parquet"]
    assert sorted(text for _, text in rows_of(pieces, PLAIN)) == sorted(["changed", "b", *texts(2000), "d"])
    kept = {piece.key for piece in known} & {piece.key for piece in pieces}
    assert kept == {piece.key for piece in known if piece.origin == "big.parquet"}
    assert not kept & {piece.key for piece in plan(tmp_path, known, ReadOptions(id_column="text")).pieces}


@pytest.mark.parametrize("change", ["changed", "vanished"])
def test_a_shard_that_changes_after_planning_fails_the_run(tmp_path, change):
    shard = write_shard(tmp_path / "corpus/a.parquet", text=["one", "two"])
    pieces = plan(tmp_path).pieces
    shard.unlink()
    if change == "changed":
        write_shard(shard, text=["another"])
    with pytest.raises(RunError, match=rf"a\.parquet {change} during the run"):
        rows_of(pieces, PLAIN)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-50], lambda data: data[:4] + b"\xff" * 200 + data[204:]],
    ids=["empty", "cut short", "past the footer"],
)
def test_a_damaged_shard_is_named_or_skipped(tmp_path, damage):
    write_texts(tmp_path / "corpus", texts(150), shards=3)
    shard = tmp_path / "corpus/part-00001.parquet"
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(InputError, match=r"part-00001\.parquet: The file is damaged.*--skip-bad-shards"):
        read_rows(tmp_path / "corpus")

    lenient = ReadOptions(skip_bad_shards=True)
    layout = plan(tmp_path, options=lenient)
    assert [skipped.name for skipped in layout.skipped] == [shard.name]
    assert [row[0] for row in rows_of(layout.pieces, lenient)] == [*range(50), *range(100, 150)]
    with pytest.raises(InputError, match="No shard of"):
        read_rows(shard, skip_bad_shards=True)


def test_a_store_with_neither_etags_nor_modification_times(tmp_path):
    write_texts(tmp_path, ["one"])
    url = f"memory://{tmp_path.name}"
    upload(tmp_path, url)
    assert read_rows(url) == [(0, "one")]
    storage.remove([url])


def test_reading_parquet_imports_no_heavy_library(tmp_path):
    write_shard(tmp_path / "day=1/a.parquet", text=["one"])
    write_shard(tmp_path / "day=1/b.parquet", text=["two"])
    script = (
        "import sys; from tests.support.rows import read_rows; read_rows(sys.argv[1], ['day']); "
        "print(sorted({'pandas', 'duckdb', 'pyarrow.dataset'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).strip() == "[]"


class Snapshot:
    """A source such as a lake table: its log, not its folders, says which rows there are."""

    label, snapshot = "the table", "7"

    def __init__(self, file, deleted):
        self.file, self.deleted = str(file), deleted

    def shards(self, options, staging_url):
        of_table = {"partition_values": (("city", "a/b"),), "deleted": pack_rows(self.deleted), "pinned": True}
        return [describe(self.file, "a.parquet", storage.info(self.file)).model_copy(update=of_table)]


@pytest.mark.parametrize("row_filter", [None, "id >= 100 and city = a/b"])
def test_a_source_gives_partition_values_and_leaves_out_deleted_rows(tmp_path, row_filter):
    vectors = pa.array([[row, 0.5] for row in range(1000)], pa.list_(pa.float32(), 2))
    file = write_shard(tmp_path / "a.parquet", id=range(1000), text=texts(1000), vector=vectors)
    options, deleted = ReadOptions(filter=row_filter), [999, *range(0, 400, 3), *range(400, 800)]
    layout = plan_pieces(Snapshot(file, deleted), options, str(tmp_path))
    pieces = [Piece.model_validate_json(piece.model_dump_json()) for piece in layout.pieces]
    kept = [row for row in range(100 if row_filter else 0, 1000) if row not in deleted]
    assert layout.snapshot == "7"
    assert rows_of(pieces, options, ["city", "vector"]) == [(n, *texts(1, n), "a/b", [n, 0.5]) for n in kept]
    assert list(pick_rows(pieces[0], options, [1])) == [(1, kept[1], *texts(1, kept[1]))]
    assert plan_pieces(Snapshot(file, [1]), options, str(tmp_path), pieces).pieces[0].key != pieces[0].key


def flip(data, place):
    return data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: flip(data, len(data) // 3), lambda data: data.replace(b"text", b"tuxt")],
    ids=["empty", "a bit of the text", "the footer"],
)
@pytest.mark.parametrize("is_known", [True, False])
def test_a_damaged_copy_is_read_around_and_made_again(tmp_path, damage, is_known):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/a.csv").write_text("\n".join(["text", *map(str.strip, texts(400))]))
    pieces = plan(tmp_path).pieces
    rows = rows_of(pieces, PLAIN)
    (copy,) = (tmp_path / "staging").glob("*.parquet")
    whole = copy.read_bytes()
    copy.write_bytes(damage(whole))
    assert rows_of(plan(tmp_path, pieces if is_known else ()).pieces, PLAIN) == rows
    assert plan(tmp_path, pieces).pieces == pieces
    assert copy.read_bytes() == whole
