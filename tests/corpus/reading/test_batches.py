import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from anchorflow.corpus import limits
from anchorflow.corpus.options import ReadOptions
from anchorflow.errors import InputError
from tests.support.corpora import write_shard
from tests.support.rows import read_rows

TEXTS = ["größe", None, ""]
TEXT_TYPES = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()]


@pytest.mark.parametrize("stored", [*TEXT_TYPES, pa.dictionary(pa.int8(), pa.string())], ids=str)
def test_text_ids_and_tokens_in_every_type(tmp_path, stored):
    values = pa.array(TEXTS).cast(stored)
    assert read_rows(write_shard(tmp_path / "a.parquet", id=[1, 2, 3], text=values)) == [*enumerate(TEXTS, 1)]
    assert len(read_rows(write_shard(tmp_path / "b.parquet", id=values, text=TEXTS), filter="text != ''")) == 1
    lists = pa.ListArray.from_arrays([0, None, 2, 3], values)
    assert [row[1] for row in read_rows(write_shard(tmp_path / "c.parquet", text=lists))] == [TEXTS[:2], None, [""]]


def test_shards_may_differ_in_types_and_order(tmp_path):
    write_shard(tmp_path / "a.parquet", id=pa.array([1], pa.int32()), text=["one"], day=[datetime.date(2020, 1, 2)])
    write_shard(tmp_path / "b.parquet", day=["2021-03-04"], Text=[b"two"], ID=[2**40])
    write_shard(tmp_path / "c.parquet", id=[3], text=pa.nulls(1), day=pa.nulls(1))
    write_shard(tmp_path / "d.parquet", id=[4], text=pa.nulls(1, pa.float64()), day=pa.nulls(1))
    write_shard(tmp_path / "e.parquet", other=pa.nulls(0))
    expected = [(1, "one", "2020-01-02"), (2**40, "two", "2021-03-04"), (3, None, None), (4, None, None)]
    assert read_rows(tmp_path, ["day"]) == expected


@pytest.mark.parametrize(("other", "shown"), [({"id": ["x"]}, "x"), ({"id": [1.0]}, "1"), ({}, "b.parquet:0")])
def test_ids_of_clashing_types_become_text(tmp_path, other, shown):
    write_shard(tmp_path / "a.parquet", id=[1234567890123456789], text=["one"])
    write_shard(tmp_path / "b.parquet", text=["two"], **other)
    assert read_rows(tmp_path) == [("1234567890123456789", "one"), (shown, "two")]


def test_token_lists_go_with_null_shards_but_not_with_text(tmp_path):
    write_shard(tmp_path / "a.parquet", id=[1], text=[["New York", "c++"]])
    write_shard(tmp_path / "b.parquet", id=[2], text=[None])
    assert read_rows(tmp_path) == [(1, ["New York", "c++"]), (2, None)]
    write_shard(tmp_path / "c.parquet", id=[3], text=["words"])
    with pytest.raises(InputError, match=r"c\.parquet: .*token lists in other shards"):
        read_rows(tmp_path)


def test_nested_fields_and_joined_columns(tmp_path):
    posts = [{"key": 1, "body": "body"}, {"key": 2, "body": None}, None]
    shard = write_shard(
        tmp_path / "a.parquet", post=posts, title=["title", "only", None], tags=[["a", "b"], None, None]
    )
    assert read_rows(shard, text_column="post.body", id_column="post.key") == [(1, "body"), (2, None), (None, None)]
    joined = read_rows(shard, text_column="title, post.body,tags")
    assert [text for _, text in joined] == ["title\nbody\na b", "only", None]
    with pytest.raises(InputError, match=r"no column 'text'. The columns are ('post.(key|body)', ){2}'title', 'tags'"):
        read_rows(shard)


def test_partition_folders_are_columns(tmp_path):
    write_shard(tmp_path / "city=New%20York/n=1/a.parquet", id=[1], text=["one"])
    write_shard(tmp_path / "city=__HIVE_DEFAULT_PARTITION__/n=2/a.parquet", id=[2], text=["two"])
    assert read_rows(tmp_path, ["city", "n"]) == [(1, "one", "New York", "1"), (2, "two", None, "2")]


@pytest.mark.parametrize("stored", [pa.binary(), pa.string()], ids=str)
def test_bytes_that_are_not_utf8_are_an_error(tmp_path, stored):
    shard = write_shard(tmp_path / "a.parquet", id=[1], text=pa.array(["café".encode("cp1252")]).view(stored))
    with pytest.raises(InputError, match=r"a\.parquet: .*--encoding"):
        read_rows(shard)
    assert read_rows(shard, encoding="cp1252") == [(1, "café")]


def test_wrong_columns_and_oversized_documents_are_refused(tmp_path, monkeypatch):
    shard = write_shard(tmp_path / "a.parquet", n=range(100), text=["x" * 2**21, *["short"] * 99])
    with pytest.raises(InputError, match="'n' holds int64, not text"):
        read_rows(shard, text_column="n")
    with pytest.raises(InputError, match=r"no column 'key'.*--id-column"):
        read_rows(shard, id_column="key")
    monkeypatch.setattr(limits, "MOST_DOCUMENT_BYTES", 2**20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_rows(shard)


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    noon = [datetime.datetime(2020, month, 1, 12, tzinfo=datetime.UTC) for month in (1, 2, 3, 4)]
    columns = {"n": [1, 2, 3, None], "lang": ["en", "de", None, "it's and"], "year": ["999", "2020", "2021", None]}
    columns |= {"at": noon, "day": [moment.date() for moment in noon], "is spam": [True, False, False, None]}
    columns |= {"typed": ["2020-01-01", "31/1/2020", None, None]}
    return write_shard(tmp_path_factory.mktemp("dated") / "a", id=range(4), text=list("abcd"), **columns)


@pytest.mark.parametrize(
    ("row_filter", "ids"),
    [
        ("lang = 'en'", [0]),
        ("lang!=en", [1, 3]),
        ("lang == 'it''s and'", [3]),
        ("LANG IN ('en', \"de\") AND n > 1", [1]),
        ("n not in (1,2)", [2]),
        ("not (n > 2 or lang = de)", [0]),
        ("(n = 1 or n = 2) and not lang in (OR, en)", [1]),
        ("n < 2 or n >= 2 and lang is null", [0, 2]),
        ("year >= 2020", [1, 2]),
        ("day > 2020-03-01", [3]),
        ("at < '2020-02-01 13:00'", [0, 1]),
        ("at < 2020-02-01T13:00+05:00", [0]),
        ('"is spam" = false and n is not null', [1, 2]),
    ],
)
def test_filters(dated, row_filter, ids):
    assert [row[0] for row in read_rows(dated, filter=row_filter)] == ids


@pytest.mark.parametrize(
    ("row_filter", "message"),
    [
        ("n = many", "cannot compare column 'n'"),
        ("size > 1", "no column 'size'"),
        ("n > 9", "No row of"),
        ("typed > 2020-01-15", "cannot order dates such as '31/1/2020'"),
    ],
)
def test_filters_that_do_not_fit_the_data(dated, row_filter, message):
    with pytest.raises(InputError, match=message):
        read_rows(dated, filter=row_filter)


@pytest.mark.parametrize("setting", [{"filter": "n >"}, {"filter": "n = 1 and"}, {"encoding": "base64"}])
def test_malformed_settings(setting):
    with pytest.raises(ValidationError):
        ReadOptions(**setting)


@pytest.mark.parametrize(
    "row_filter", ["n >= 3", "lang in (fr, it)", "post.day > 2020-01-02 or n < 0", "n = 3 and year > 9"]
)
def test_row_groups_that_statistics_rule_out_are_not_read(tmp_path, row_filter):
    days = [{"day": datetime.date(2020, 1, day)} for day in (1, 2, 3)]
    columns = {"n": [1, 2, 3], "lang": ["de", "en", "fr"], "post": days, "year": ["1", "2", "10"]}
    file = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": ["long " * 9000] * 3, **columns}), file, row_group_size=1)
    last_group = pq.read_metadata(file).row_group(2).column(0).dictionary_page_offset
    file.write_bytes(b"PAR1".ljust(last_group, b"\xff") + file.read_bytes()[last_group:])
    assert [row[0] for row in read_rows(file, filter=row_filter)] == ["a.parquet:2"]


def test_a_filter_leaves_other_partitions_and_other_text_unread(tmp_path):
    write_shard(tmp_path / "year=2021/a.parquet", text=["dropped", "kept"], lang=["de", "en"])
    write_shard(tmp_path / "year=2020/a.parquet").write_bytes(b"not Parquet")
    unread = write_shard(tmp_path / "year=2021/b.parquet", text=["long " * 50], lang=["de"])
    assert pq.read_metadata(unread).row_group(0).column(0).dictionary_page_offset == 4
    unread.write_bytes(b"PAR1" + b"\xff" * 20 + unread.read_bytes()[24:])
    assert read_rows(tmp_path, filter="year > 2020 and lang = en") == [("year=2021/a.parquet:1", "kept")]


def test_an_item_separator_that_is_not_used_gets_a_note(tmp_path, capsys):
    read_rows(write_shard(tmp_path / "a.parquet", text=["a;b"]), items=True, item_separator=";")
    assert "--item-separator" not in capsys.readouterr().err
    read_rows(write_shard(tmp_path / "b.parquet", text=[["a;b"]]), items=True, item_separator=";")
    assert "--item-separator" in capsys.readouterr().err
