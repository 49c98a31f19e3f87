import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.text_options import TextOptions
from anchorflow.corpus.tokenizing.cache import TokenCache
from anchorflow.corpus.tokenizing.tokens import tokenize_piece
from anchorflow.corpus.tokenizing.words import frozen
from anchorflow.kernels.counting import pack_varints, unpack_varints
from anchorflow.runtime import storage, transfers
from anchorflow.runtime.tasks import compute
from tests.support.corpora import write_shard
from tests.support.texts import as_lists, count_folder, dense, random_texts

WORDS = [f"word{number}" for number in range(2000)]


def cached(folder, *days):
    for day, columns in enumerate(days):
        write_shard(folder / f"corpus/day={day}/a.parquet", **columns)
    pieces = plan_pieces(str(folder / "corpus"), ReadOptions(), str(folder / "staged")).pieces
    cache = TokenCache(str(folder / "cache"), ReadOptions(), TextOptions())
    compute(cache.fill(pieces))
    return cache, pieces, [folder / "cache" / cache.files(piece.key)[0] for piece in pieces]


@given(st.lists(st.integers(0, 28).flatmap(lambda bits: st.integers(max(0, 2**bits - 2), 2**bits - 1))))
def test_varints_come_back(numbers):
    packed, back = np.empty(4 * len(numbers), np.uint8), np.empty(len(numbers), np.int32)
    size = pack_varints(frozen(np.arange(len(numbers), dtype=np.int32)), np.array(numbers, np.int32), packed)
    unpack_varints(frozen(packed[:size]), np.array([0]), np.array([len(numbers)]), back)
    assert back.tolist() == numbers
    assert size == sum(max(1, -(-number.bit_length() // 7)) for number in numbers)


def test_a_block_comes_back_from_one_file_of_under_two_bytes_a_token(tmp_path):
    texts = [None, "", *random_texts(WORDS, 500, 200)]
    ids = [None, *map(str, range(501))]
    cache, pieces, files = cached(tmp_path, {"id": ids, "text": texts})
    blocks = compute(cache.blocks(pieces))
    assert [row for block in blocks for row in as_lists(block.tokens)] == [(text or "").split() for text in texts]
    assert [each for block in blocks for each in block.ids.to_pylist()] == ids
    assert np.flatnonzero(np.concatenate([block.is_null for block in blocks])).tolist() == [0]
    assert set((tmp_path / "cache").iterdir()) == set(files)
    assert sum(file.stat().st_size for file in files) < 2 * 500 * 200


def test_chosen_rows_are_read_alone(tmp_path):
    draw = random.Random(0)
    texts = [" ".join(draw.choices(WORDS, k=draw.choice([0, 1, 63, 64, 200]))) for _ in range(40)]
    cache, (piece,), _ = cached(tmp_path, {"text": texts})
    for size in [0, 40, *range(1, 40, 3)]:
        rows = draw.sample(range(40), size)
        tokens = cache.tokens(piece, cache.summary(piece), np.array(rows, np.int64))
        assert as_lists(tokens) == [text.split() if row in rows else [] for row, text in enumerate(texts)]


def test_a_damaged_file_is_made_again(tmp_path):
    days = [{"text": random_texts(WORDS[:50], 20, 30, seed)} for seed in (0, 1)]
    cache, (piece, _), (file, other) = cached(tmp_path, *days)
    good, draw = file.read_bytes(), random.Random(0)
    damages = [b"", good[:10], good[:-1], good + b"\0", bytes(len(good)), other.read_bytes(), None]
    for place in [*draw.sample(range(len(good)), 30), *range(len(good) - 16, len(good))]:
        damages.append(good[:place] + bytes([good[place] ^ 1 << draw.randrange(8)]) + good[place + 1 :])
    for damaged in damages:
        file.unlink()
        if damaged is not None:
            file.write_bytes(damaged)
        assert cache.summary(piece).lengths.tolist() == [30] * 20
        assert as_lists(cache.block(piece).tokens) == [text.split() for text in days[0]["text"]]
        assert file.read_bytes() == good
    file.write_bytes(good[:100])
    assert cache.stored_summary(piece.key) is None


def test_a_row_hash_is_of_the_id_and_the_text(tmp_path):
    first = {"id": [1, 2, 1, None, None], "text": ["an apple", "an apple", "a pear", "a plum", "a plum"]}
    second = {"id": pa.array([1, None, None, None], pa.int32()), "text": ["an apple", *["a plum"] * 3]}
    cache, pieces, _ = cached(tmp_path, first, second)
    one, two = (cache.summary(piece).row_hashes.tolist() for piece in pieces)
    assert one[0] == two[0]
    assert len({*one, *two}) == 8
    assert tokenize_piece(pieces[0], ReadOptions(), TextOptions()).row_hashes().tolist() == one


@pytest.mark.parametrize(("room", "is_fetched_once"), [(2**20, True), (0, False)])
def test_a_remote_file_is_fetched_once_while_there_is_room_for_its_copy(tmp_path, monkeypatch, room, is_fetched_once):
    cached(tmp_path, *({"text": random_texts(WORDS[:50], 20, 30, seed)} for seed in (0, 1)))
    url, fetched, read = f"memory://{tmp_path.name}", Counter(), storage.read_bytes
    monkeypatch.setattr(transfers, "MOST_COPIED_BYTES", room)
    transfers.end_job()
    monkeypatch.setattr(
        storage, "read_bytes", lambda url, keep=False: fetched.update([url] * (not keep)) or read(url, keep)
    )
    first = dense(count_folder(tmp_path / "corpus", tmp_path, cache_url=url))
    assert (not fetched) == is_fetched_once
    transfers.end_job()
    np.testing.assert_array_equal(dense(count_folder(tmp_path / "corpus", tmp_path, cache_url=url)), first)
    assert (list(fetched.values()) == [1, 1]) == is_fetched_once
    storage.remove([url])
