import bz2
import csv
import gzip
import io
import json
import lzma
import random
from functools import partial

import dask.bag
import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
from scipy import sparse

from anchorflow.corpus.formats.database import connect
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import item_names
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.errors import InputError
from tests.support.corpora import write_shard
from tests.support.rows import read_rows, rows_of

ROWS = [("007", 'größe, "quoted"; it\'s'), ("1234567890123456789", "#two\nlines"), ("#3", None), ("4", "NA")]


def delimited(rows=ROWS, header=("id", "text"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


def json_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def saved(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


RECORDS = [{"id": key, "text": text} for key, text in ROWS]
SAVED_AS = {
    "plain.csv": delimited(),
    "excel.CSV": "\ufeff" + delimited(delimiter=";", lineterminator="\r\n"),
    "old-mac.csv": delimited().replace("\n", "\r"),
    "two-line-ends.csv": delimited().replace("\n", "\r\n", 2).rstrip(),
    "tabs.tsv": delimited(delimiter="\t"),
    "tabs.txt": delimited(delimiter="\t"),
    "titled.txt": "An export\n\n" + delimited(delimiter="\t"),
    "pipes.csv": delimited(delimiter="|", quoting=csv.QUOTE_ALL),
    "spark.csv": delimited(doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
    "spaced.csv": delimited(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "header-case.csv": delimited(header=("ID ", " Text")),
    "titles.csv": 'sep=;\nThe "text" export, id 7;\n;\n\n' + delimited(delimiter=";"),
    "empty-rows.csv": delimited().replace("\n4,", "\n\n,\n  \n4,") + ",\n\n",
    "empty-columns.csv": delimited([("", *row, "") for row in ROWS], ("", "id", "text", "")),
    "commas-in-header.csv": delimited([(*row, "") for row in ROWS], ("id", "text", "a, b, c, d"), delimiter=";"),
    "a.csv.gz": gzip.compress(delimited().encode()),
    "a.csv.bz2": bz2.compress(delimited().encode()),
    "a.csv.xz": lzma.compress(delimited().encode()),
    "a.jsonl.zst": pa.compress(json_lines(RECORDS).encode(), "zstd", asbytes=True),
    "windows.jsonl": "\ufeff" + json_lines(RECORDS).replace("\n", "\r\n\r\n"),
    "sparse.ndjson": json_lines({key.upper(): value for key, value in row.items() if value} for row in RECORDS),
    "array.json": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_each_ordinary_way_of_saving_gives_the_same_rows(tmp_path, name):
    assert read_rows(saved(tmp_path / name, SAVED_AS[name])) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("name", ["plain.csv", "sparse.ndjson"])
def test_other_encodings_must_be_named(tmp_path, name, encoding):
    file = saved(tmp_path / name, SAVED_AS[name].encode(encoding))
    with pytest.raises(InputError, match=f"{name}: .*--encoding"):
        read_rows(file)
    assert read_rows(file, encoding=encoding) == ROWS


def test_a_byte_that_does_not_decode_is_reported_far_down(tmp_path):
    with pytest.raises(InputError, match=r"line 103 is not UTF-8.*--encoding"):
        read_rows(saved(tmp_path / "a.csv", b"A title\r\ntext\r\n" + b"words\r\n" * 100 + b"caf\xe9\r\n"))


def test_unquoted_files_keep_their_quotes_and_commas(tmp_path):
    rows = [("1", '"Hello" she said'), ("2", '"never closed'), ("3", "'tis"), ("4", "the dogs'")]
    tabs = "id\ttext\n" + "".join(f"{key}\t{text}\n" for key, text in rows)
    assert read_rows(saved(tmp_path / "a.tsv", tabs)) == rows
    assert [row[1] for row in read_rows(saved(tmp_path / "b.csv", "text\na, b\nc; d\n"))] == ["a, b", "c; d"]


def test_cells_that_look_like_rows_across_chunks(tmp_path):
    rows = [(str(row), "a, b\n" * (row % 300) + 'c, d, "e"') for row in range(2000)]
    assert read_rows(saved(tmp_path / "a.csv", delimited(rows))) == rows


@pytest.mark.parametrize("dialect", [{}, {"delimiter": "|"}, {"doublequote": False, "escapechar": "\\"}])
@pytest.mark.parametrize("small", [0, 2**20])
def test_random_cells_come_back_wherever_a_chunk_ends(tmp_path, monkeypatch, dialect, small):
    monkeypatch.setattr("anchorflow.corpus.formats.delimited.SMALL_FILE_BYTES", small)
    monkeypatch.setattr("anchorflow.corpus.shards.CHUNK_CHARACTERS", 100)
    draw = random.Random(0)
    rows = [
        (str(row), "".join(draw.choices('aé😀 \n,|\\"', k=draw.randrange(12))).strip() or None) for row in range(999)
    ]
    assert (
        read_rows(saved(tmp_path / "a.csv", delimited(rows, quoting=csv.QUOTE_ALL, **dialect).replace("\n", "\r\n")))
        == rows
    )


def test_a_stray_quote_far_down_is_reported_at_its_line(tmp_path):
    content = delimited([(row, "two\nlines") for row in range(100_000)]) + '1,"stray\n2,fine\n3,"x"\n'
    with pytest.raises(InputError, match="line 200,002 has a stray or unclosed quote"):
        read_rows(saved(tmp_path / "a.csv", content))


def test_a_separator_may_trail_the_header_alone(tmp_path):
    assert read_rows(saved(tmp_path / "a.csv", delimited(header=("id", "text", "")))) == ROWS


def test_an_escaped_quote_after_many_staged_parts_starts_the_copy_again(tmp_path, monkeypatch):
    monkeypatch.setattr("anchorflow.corpus.reading.staging.PIECE_BYTES", 1000)
    monkeypatch.setattr("anchorflow.corpus.shards.CHUNK_CHARACTERS", 1000)
    rows = [*((str(row), "back\\slash") for row in range(1000)), ROWS[0]]
    content = delimited(rows, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL)
    assert read_rows(saved(tmp_path / "a.csv", content)) == rows


def test_a_json_object_past_the_limit_is_refused_as_a_document(tmp_path):
    content = gzip.compress(b'{"text": "') + gzip.compress(b"word " * 2**20) * 30 + gzip.compress(b'"}\n')
    with pytest.raises(InputError, match="larger than the limit of 64 MiB"):
        read_rows(saved(tmp_path / "a.jsonl.gz", content))


def test_a_large_file_gives_several_pieces_and_may_start_quoting_late(tmp_path):
    rows = [*((str(row), "plain words") for row in range(30_000)), ROWS[0]]
    options = ReadOptions()
    pieces = plan_pieces(saved(tmp_path / "a.csv", delimited(rows)), options, str(tmp_path / "staging")).pieces
    assert len(pieces) > 4
    assert rows_of(pieces, options) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,text\n1,fine\n2,stray, comma\n", "line 3 has too many cells.*stray"),
        ("a.csv", 'id,text\n1,"a, b"\n2,"cut, short', "line 3 has a stray or unclosed quote"),
        ("a.tsv", '"id"\t"text"\n"1"\t"cut sh', "line 2 has a stray or unclosed quote"),
        ("a.csv", "text,\nfine,\nstray, comma,\n", "line 3 has too many cells.*stray"),
        ("a.csv", "id,text,,\n1,stray, comma,\n", "line 2 has too many cells.*stray"),
        ("a.csv", "id,body\n1,one\n", "columns are 'id', 'body'"),
        ("a.csv", "key,kind,body\n1,text,one\n2,text,two\n", "columns are 'key', 'kind', 'body'"),
        ("a.csv", "text,text\none,two\n", "2 columns are named 'text'"),
        ("a.csv", "id,text\n", "no rows"),
        ("a.csv", "", "no rows"),
        ("a.csv", '""\n""\n', "no rows"),
        ("a.csv.gz", gzip.compress(b"id,text\n1,one\n")[:-9], "damaged"),
        ("a.csv.gz", "id,text\n", "damaged"),
        ("a.jsonl", '{"text": "one"}\n{"text": "tw', "Malformed JSON"),
        ("a.jsonl", '{"text": "one"}\n{"Text": "two"}\n', "different letter cases"),
        ("a.jsonl", '{"text": "one", "text": "two"}\n', "duplicate key"),
        ("a.jsonl", '"one"\n"two"\n', "one JSON object on each line"),
        ("a.jsonl", '{"text": "one"}\n[2]\n', "one JSON object on each line"),
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 0.5\n", "0.5, which is not a count"),
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 1e12\n", "larger than the limit"),
        ("docword.a.txt", "2\n2\n2\n1 1 1\n", "malformed"),
        ("docword.a.txt", "2\n2\n99999999999\n1 1 1\n", "Cut it into several files"),
        ("docword.a.txt", "1 1 1\n", "starts with three lines"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_broken_files_are_named_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"(?s)(?=.*{name}).*{message}"):
        read_rows(saved(tmp_path / name, content))


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([1234567890123456789, 2], [1234567890123456789, 2]),
        ([10**25 + 1, 2], [str(10**25 + 1), "2"]),
        ([7, "007"], ["7", "007"]),
        (["2020-1-2", "2020-1-3"], ["2020-1-2", "2020-1-3"]),
        (["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"] * 2, ["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"] * 2),
    ],
)
def test_json_ids_stay_as_typed(tmp_path, ids, expected):
    file = saved(tmp_path / "a.jsonl", json_lines({"id": key, "post": {"it's": ["2020-01-01"]}} for key in ids))
    assert read_rows(file, text_column="post.it's") == [(key, ["2020-01-01"]) for key in expected]


def test_duckdb_fetches_no_extension(tmp_path):
    with connect() as connection:
        query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
        assert connection.sql(query).fetchall() == [("false",), ("false",)]


def test_text_files_are_documents_and_a_lone_file_is_lines(tmp_path):
    saved(tmp_path / "news/1.txt", "\ufeffone\r\n\r\ntwo\r\n")
    saved(tmp_path / "sport/1042", "three")
    saved(tmp_path / "labels.csv", "a,b\n")
    assert read_rows(tmp_path, ["folder"]) == [("news/1.txt", "one\n\ntwo\n", "news"), ("sport/1042", "three", "sport")]
    assert read_rows(tmp_path, filter="folder = sport") == [("sport/1042", "three")]
    assert read_rows(tmp_path / "news/1.txt") == [("1.txt:0", "one"), ("1.txt:1", ""), ("1.txt:2", "two")]
    assert len(read_rows(tmp_path, input_format="lines")) == 4
    saved(tmp_path / "news/2.txt", b"caf\xe9")
    assert len(read_rows(tmp_path, skip_bad_shards=True)) == 2


COUNTS = np.array([[2, 0, 1], [0, 0, 0], [0, 1, 0], [0, 1, 0]])
TOKENS = [(1, ["ant", "ant", "new york"]), (2, []), (3, ["bee"]), (4, ["bee"])]


def test_uci_bag_of_words(tmp_path):
    saved(tmp_path / "in/docword.x.txt.gz", gzip.compress(b"4\n3\n4\n3 2 1\n1 1 2\n1 3 1\n4 2 1\n"))
    assert read_rows(tmp_path / "in")[0] == (1, ["1", "1", "3"])
    saved(tmp_path / "in/vocab.x.txt", "ant\r\nbee\r\nnew york\r\n")
    assert read_rows(tmp_path / "in") == TOKENS
    assert plan_pieces(tmp_path / "in", ReadOptions(), str(tmp_path / "staging")).pieces[0].is_count_matrix
    saved(tmp_path / "in/vocab.x.txt", "ant\n")
    with pytest.raises(InputError, match=r"vocab\.x\.txt has 1 lines"):
        read_rows(tmp_path / "in")


@pytest.mark.parametrize("matrix", [sparse.coo_array(COUNTS), sparse.coo_array(COUNTS.T * 1.0), COUNTS])
def test_matrix_market_either_way_round(tmp_path, matrix):
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix)
    saved(tmp_path / "vocab.txt", "ant\nbee\nnew york")
    assert read_rows(tmp_path / "a.mtx") == TOKENS


TEXTS = ["one", None, "three"]
FRAME = pd.DataFrame({"text": TEXTS, "mixed": [1, "a", {}]})
IN_MEMORY = {
    "list": lambda: TEXTS,
    "generator": lambda: iter(TEXTS),
    "NaN": lambda: np.array(["one", np.nan, "three"], object),
    "series": lambda: FRAME["text"],
    "frame": lambda: FRAME,
    "dict": lambda: {"text": TEXTS},
    "records": lambda: [{"text": text} for text in TEXTS],
    "table": lambda: pa.table({"text": TEXTS}),
    "array": lambda: pa.chunked_array([TEXTS]),
    "dask": lambda: dask.dataframe.from_pandas(FRAME[["text"]], npartitions=2),
    "dask series": lambda: dask.dataframe.from_pandas(FRAME["text"], npartitions=2),
}


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_corpora_in_memory(kind):
    assert read_rows(IN_MEMORY[kind]()) == list(enumerate(TEXTS))


def test_rows_of_a_dask_collection_without_an_index_get_distinct_ids():
    ids, texts = zip(*read_rows(dask.bag.from_sequence(TEXTS, npartitions=3)), strict=True)
    assert (len(set(ids)), list(texts)) == (3, TEXTS)


def test_token_lists_and_indexes_in_memory():
    assert read_rows([["a b", "c"], []]) == [(0, ["a b", "c"]), (1, [])]
    assert read_rows(pd.DataFrame({"body": ["one"]}, index=["x"]), text_column="body") == [("x", "one")]


def test_an_equal_corpus_in_memory_is_the_same_input(tmp_path):
    plan = partial(plan_pieces, options=ReadOptions(), staging_url=str(tmp_path))
    assert plan(["a", "b"]).pieces[0].key == plan(["a", "b"]).pieces[0].key != plan(["a", "c"]).pieces[0].key


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        ([], "no rows"),
        (["a", 1], "one kind"),
        (["a", ["b"]], "one kind"),
        (np.eye(2), "TopicModel"),
        (7, "of type int"),
    ],
)
def test_what_is_no_corpus(corpus, message):
    with pytest.raises(InputError, match=message):
        read_rows(corpus)


PATIENTS = [["E11.9", "whole_milk"], [], ["whole_milk"]]


@pytest.mark.parametrize(
    "columns",
    [
        {"text": PATIENTS},
        {"symptoms": PATIENTS},
        {"text": ["E11.9  whole_milk", None, " whole_milk"]},
        {"text": ["E11.9, whole_milk", "", "whole_milk;"]},
        {"E11.9": [True, False, False], "never": [0.0, 0.0, 0.0], "whole_milk": [1, 0, 1]},
        {"E11.9": ["TRUE", "no", "0"], "whole_milk": ["1", "False", "1.0"], "__index_level_0__": [5, 6, 7]},
    ],
)
def test_records_of_items(tmp_path, columns):
    assert read_rows(write_shard(tmp_path / "a.parquet", id=range(3), **columns), items=True) == [*enumerate(PATIENTS)]


def test_a_wide_table_under_a_title(tmp_path):
    file = saved(tmp_path / "a.csv", "Ward 3\n\npatient;cough;fever;rash\np1;1;1;0\np2;0;1;0\n")
    options = ReadOptions(items=True, id_column="patient")
    pieces = plan_pieces(file, options, str(tmp_path / "staging")).pieces
    assert rows_of(pieces, options) == [("p1", ["cough", "fever"]), ("p2", ["fever"])]
    assert item_names(pieces[0], options) == ["cough", "fever", "rash"]
    assert [row[1] for row in read_rows(file, items=True, text_column="cough,rash")] == [["cough"], []]


@pytest.mark.parametrize(("values", "shown"), [([1, 2], "2"), ([0.5, 1], "0.5"), ([True, None], "an empty cell")])
def test_other_values_in_a_wide_table_are_refused(tmp_path, values, shown):
    with pytest.raises(InputError, match=f"Column 'fever' holds {shown}, but"):
        read_rows(write_shard(tmp_path / "a.parquet", cough=[0, 1], fever=values), items=True)


def test_items_with_spaces_need_their_separator():
    with pytest.raises(InputError, match="--item-separator"):
        read_rows(["whole milk, eggs"], items=True)
    assert read_rows(["whole milk, eggs"], items=True, item_separator=",") == [(0, ["whole milk", "eggs"])]
