import json

import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anchorflow.corpus.columns import column_values, find_column
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.reading.sources import text_column
from anchorflow.errors import InputError
from tests.support.corpora import write_shard
from tests.support.rows import read_rows, rows_of

CHATS = [
    [
        {"role": "user", "content": "late bus"},
        {"role": "bot", "content": "which line"},
        {"role": "user", "content": "7"},
    ],
    None,
    [{"role": "bot", "content": "good day"}, {"role": "bot", "content": None}],
]


def texts_of(source, **settings):
    return [row[1] for row in read_rows(source, **settings)]


def write_json(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("stored_as", ["parquet", "jsonl"])
def test_a_chat_is_one_document(tmp_path, stored_as):
    file = tmp_path / f"a.{stored_as}"
    if stored_as == "parquet":
        write_shard(file, messages=CHATS)
    else:
        write_json(file, [{"messages": chat} for chat in CHATS])
    assert texts_of(file, text_column="messages.content") == ["late bus\nwhich line\n7", None, "good day\n"]
    assert texts_of(file, text_column="Messages[role='user'].content") == ["late bus\n7", None, ""]
    with pytest.raises(InputError, match=r"holds objects(?=.*'messages\.role').*'messages\.content'"):
        read_rows(file, text_column="messages")


PARTS = st.none() | st.lists(st.none() | st.text("ab", max_size=2), max_size=3)
TURNS = st.none() | st.lists(st.fixed_dictionaries({"n": st.none() | st.integers(0, 1), "parts": PARTS}), max_size=3)


@settings(max_examples=50)
@given(st.lists(TURNS, min_size=2, max_size=6))
def test_a_path_picks_what_a_loop_would(rows):
    kind = pa.list_(pa.struct({"n": pa.int64(), "parts": pa.list_(pa.string())}))
    batch = pa.record_batch({"turns": pa.array(rows, kind)}).slice(1)
    expected = [row and [part for turn in row if turn["n"] == 1 for part in turn["parts"] or []] for row in rows[1:]]
    assert column_values(batch, find_column("turns[n=1].parts", batch.schema)).to_pylist() == expected


@pytest.mark.parametrize(
    ("row", "is_passages"),
    [
        (["Hello.", "The tram was late again this morning"], True),
        (["今天早上电车又晚点了。", "好的"], True),
        (["New York", "machine learning", "U.S.", "Aged, 80 and over"], False),
        (["机器学习", "自然语言处理"], False),
    ],
)
def test_passages_are_joined_and_tokens_are_not(row, is_passages):
    assert texts_of([row]) == ["\n".join(row) if is_passages else row]


def test_a_field_of_token_objects_gives_tokens():
    assert texts_of([{"words": [{"lemma": "be"}, {"lemma": "late"}]}], text_column="words.lemma") == [["be", "late"]]


def test_new_shards_are_read_as_the_known_ones_were(tmp_path):
    write_shard(tmp_path / "in/a.parquet", text=[["The tram was late again today."]])
    known = plan_pieces(tmp_path / "in", ReadOptions(), str(tmp_path)).pieces
    write_shard(tmp_path / "in/b.parquet", text=[["yes", "no"] * 50])
    pieces = plan_pieces(tmp_path / "in", ReadOptions(), str(tmp_path), known).pieces
    assert pieces[0].key == known[0].key
    assert rows_of(pieces, ReadOptions())[1][1].startswith("yes\nno\n")


def test_a_field_of_mixed_type_gives_its_text_and_no_keys(tmp_path):
    parts = ["see ", {"type": "bold", "text": "this"}, {"type": "image", "image": {"url": "a.png"}}]
    values = ["plain words", parts, {"lang": "en", "said": "two words"}, None, 7]
    expected = ["plain words", "see \nthis", "two words", None, "7"]
    assert texts_of(write_json(tmp_path / "a.jsonl", [{"text": value} for value in values])) == expected
    chats = write_json(tmp_path / "b.jsonl", [{"chat": [{"content": value}]} for value in values[:3]])
    assert texts_of(chats, text_column="chat.content") == expected[:3]


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("column", ["text", "page.posts.text"])
def test_an_object_around_records_gives_a_row_for_each(tmp_path, indent, column):
    posts = [{"id": 2**62 + n, "text": f"post {n}", "tags": [{"text": "a"}] * 3} for n in range(3)]
    (file := tmp_path / "a.json").write_text(json.dumps({"count": 3, "page": {"posts": posts}}, indent=indent))
    assert read_rows(file, text_column=column) == [(post["id"], post["text"]) for post in posts]


def test_a_folder_of_chats_gives_a_row_for_each_file(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.json").write_text(json.dumps({"id": name, "messages": CHATS[0]}, indent=1))
    assert read_rows(tmp_path, text_column="messages.content") == [(name, "late bus\nwhich line\n7") for name in "ab"]
    assert len(read_rows(tmp_path, text_column="content")) == 6


def test_lists_in_a_dask_frame_stay_lists():
    rows = [["it's", "New York"], [], ["c++"]]
    frame = dask.dataframe.from_pandas(pd.DataFrame({"text": rows}), npartitions=2)
    assert texts_of(frame) == texts_of(frame["text"]) == rows
    arrays = dask.dataframe.from_pandas(pd.DataFrame({"text": [np.array(["a", "b"])]}), npartitions=1)
    with pytest.raises(InputError, match="convert-string"):
        read_rows(arrays)


@pytest.mark.parametrize(
    ("given", "options", "read"),
    [
        (["E11.9, cough", None], {"items": True}, [["E11.9", "cough"], []]),
        ([["The bus was late.", "We walked."]], {}, ["The bus was late.\nWe walked."]),
        ([["new york", "bus"]], {}, [["new york", "bus"]]),
        (["cut \ud83d"], {}, ["cut \ufffd"]),
    ],
)
def test_what_a_model_is_given_in_python_is_read_as_its_corpus_was(given, options, read):
    assert text_column(given, ReadOptions(**options)).to_pylist() == read
