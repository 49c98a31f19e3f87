import datetime
import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.types import LongType, StringType

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading import cutting
from anchorflow.corpus.reading.batches import read_piece
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.reading.sources import open_source
from anchorflow.errors import InputError
from tests.support.lakes import Delta, Iceberg, ids_in, planted_rows


@pytest.fixture
def read(tmp_path):
    def rows(source, extra=(), **options):
        options = ReadOptions(**options)
        pieces = plan_pieces(source, options, str(tmp_path / "staging")).pieces
        found = pa.Table.from_batches(batch for piece in pieces for batch in read_piece(piece, options, extra))
        assert len(found) == sum(piece.n_rows for piece in pieces)
        return found.sort_by("id")

    return rows


def test_a_source_keeps_the_snapshot_that_it_was_opened_at(lake_table, read):
    table = lake_table("posts")
    table.append(planted_rows(0))
    source = open_source(table.url)
    table.delete([3])
    table.append(planted_rows(1))
    assert ids_in(read(source)) == list(range(100))
    assert ids_in(read(table.url)) == ids_in(table.read())
    assert open_source(table.url).snapshot != source.snapshot


def test_rows_that_are_only_marked_as_deleted_stay_out(lake_table, read):
    table = lake_table("posts")
    table.append(planted_rows(0, 900))
    (file,) = table.files()
    table.append(planted_rows(1))
    table.mark_deleted(file, [0, 7, 8, 500])
    table.mark_deleted(file, [0, 7, 8, 500, 899], *["vector"] * (table.format == "iceberg"))
    expected = table.read().sort_by("id")
    assert len(expected) == 995
    assert read(table.url)["text"].to_pylist() == expected["text"].to_pylist()
    assert ids_in(read(table.url, filter="id < 10")) == [1, 2, 3, 4, 5, 6, 9]


@pytest.mark.parametrize("formats", [Delta, Iceberg])
def test_filters_prune_files_by_partition_and_statistics_and_lose_no_row(formats, tmp_path, catalog, read):
    table, places = formats(tmp_path, "posts"), ["Zürich", "a b/c%20", "o'hara", None]
    for day, place in enumerate(places):
        at = datetime.datetime(2024, 1, 1 + day, tzinfo=datetime.UTC)
        more = {"place": pa.array([place] * 5, pa.string()), "at": [at] * 5, "year": [str(998 + day)] * 5}
        rows = pa.table(planted_rows(day, 5).to_pydict() | more | {"on": [at.date()] * 5})
        table.append(rows, ["day", "place", "on"])
    expected = {
        "day = 01": [1],
        "day >= 2 and not id > 2999": [2],
        "id < 1000 or day in (3)": [0, 3],
        "place = 'Zürich' or place is null": [0, 3],
        "place = 'o''hara' or place = 'a b/c%20'": [1, 2],
        "at >= 2024-01-03": [2, 3],
        "on = 2024-01-02": [1],
        "day != 1 and on <= 2024-01-03": [0, 2],
    }
    for row_filter, days in expected.items():
        assert len(open_source(table.url).shards(ReadOptions(filter=row_filter), "")) == len(days), row_filter
        assert read(table.url, ["day"], filter=row_filter)["day"].unique().to_pylist() == days, row_filter
    assert len(read(table.url, filter="year >= 1000")) == 10
    found = read(table.url, ["place", "on"])
    assert found["place"].unique().to_pylist() == places
    assert found["on"].type == pa.date32()


def test_a_new_column_is_null_in_older_files_and_changes_no_shard(lake_table, read):
    table = lake_table("posts")
    table.append(planted_rows(0, 2))
    (before,) = open_source(table.url).shards(ReadOptions(), "")
    table.append(planted_rows(1, 1).append_column("stars", pa.array([5])))
    assert before.fingerprint in {shard.fingerprint for shard in open_source(table.url).shards(ReadOptions(), "")}
    assert read(table.url, ["stars"])["stars"].to_pylist() == [None, None, 5]
    assert ids_in(read(table.url, filter="stars is null")) == [0, 1]


def test_the_copy_of_a_huge_row_group_holds_no_deleted_text_and_follows_new_columns(lake_table, tmp_path, monkeypatch):
    monkeypatch.setattr(cutting, "MOST_SLICES", 0)
    table, options, staging = lake_table("posts"), ReadOptions(), tmp_path / "staging"
    rows = planted_rows(0, 3)
    table.append(rows)
    table.mark_deleted(*table.files(), [1])
    known = plan_pieces(table.url, options, str(staging)).pieces
    (copy,) = staging.glob("*.parquet")
    assert pq.read_table(copy)["text"].is_valid().to_pylist() == [True, False, True]
    table.append(planted_rows(1, 1).append_column("stars", pa.array([5])))
    pieces = plan_pieces(table.url, options, str(staging), known).pieces
    found = pa.Table.from_batches(batch for piece in pieces for batch in read_piece(piece, options, ["stars"]))
    assert found.sort_by("id").select(["id", "stars"]).to_pydict() == {"id": [0, 2, 1000], "stars": [None, None, 5]}


def nested_rows():
    turns = [[{"role": "user", "said": "hello"}], None]
    return pa.table({"id": pa.array([1, 2], pa.int32()), "text": ["a", "b"], "title": ["c", "d"], "turns": turns})


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_column_mapping_follows_renamed_and_widened_columns(tmp_path, read, mode):
    table = Delta(tmp_path, "posts")
    table.append(nested_rows(), configuration={"delta.columnMapping.mode": mode})
    (before,) = open_source(table.url).shards(ReadOptions(), "")
    described = table.logged("metaData")[-1]
    schema = json.loads(described["schemaString"])
    ids, text, title, turns = schema["fields"]
    text["name"], title["name"], ids["type"] = "title", "text", "long"
    turns["type"]["elementType"]["fields"][1]["name"] = "content"
    table.commit({"metaData": described | {"schemaString": json.dumps(schema)}})
    found = read(table.url, ["turns"], filter="title = 'a' or title = 'b'")
    assert found.to_pydict() == {
        "id": [1, 2],
        "text": ["c", "d"],
        "turns": [[{"role": "user", "content": "hello"}], None],
    }
    assert found["id"].type == pa.int64()
    assert open_source(table.url).shards(ReadOptions(), "")[0].fingerprint != before.fingerprint


def test_iceberg_columns_are_found_by_id_through_renames_drops_and_widening(tmp_path, catalog, read):
    table = Iceberg(tmp_path, "posts")
    table.append(nested_rows())
    table.table.update_schema().delete_column("text").update_column("id", LongType()).commit()
    table.table.update_schema().rename_column("title", "text").rename_column("turns.element.said", "content").commit()
    table.table.update_schema().add_column("title", StringType()).commit()
    found = read(table.url, ["title", "turns"], filter="text >= 'c'")
    assert found.to_pylist() == table.read().select(["id", "text", "title", "turns"]).to_pylist()
    assert found["text"].to_pylist() == ["c", "d"]


def test_an_imported_iceberg_file_is_read_by_the_name_mapping(tmp_path, catalog, read):
    table = Iceberg(tmp_path, "posts")
    table.append(planted_rows(0, 2))
    pq.write_table(planted_rows(1, 2), tmp_path / "imported.parquet")
    table.table.add_files([str(tmp_path / "imported.parquet")])
    table.table.update_schema().rename_column("text", "body").commit()
    assert read(table.url, text_column="body")["text"].to_pylist() == table.read().sort_by("id")["body"].to_pylist()


@pytest.mark.parametrize("feature", ["futureFeature", "variantShredding-preview"])
def test_an_unknown_delta_feature_is_refused_by_name(tmp_path, read, feature):
    table = Delta(tmp_path, "posts")
    table.append(planted_rows(0, 2))
    table.need_features(feature, "variantType")
    with pytest.raises(InputError, match=feature):
        read(table.url)


def test_equality_deletes_are_refused_by_name(tmp_path, catalog, read):
    table = Iceberg(tmp_path, "posts")
    table.append(planted_rows(0, 2))
    table.mark_deleted(*table.files(), [0], "equality")
    with pytest.raises(InputError, match="has equality deletes"):
        read(table.url)


def test_bad_names_and_damage_get_one_clear_error(tmp_path, catalog, read, monkeypatch):
    table = Delta(tmp_path, "posts")
    table.append(planted_rows(0, 2), ["day"])
    problems = {
        "iceberg://local/lake.nothing": "There is no table",
        "iceberg://local/posts": "CATALOG/NAMESPACE.TABLE",
        "iceberg://other/lake.posts": "PYICEBERG_CATALOG__OTHER__URI",
        f"{table.url}/day=0": "Delta",
    }
    for url, message in problems.items():
        with pytest.raises(InputError, match=message):
            read(url)
    Path(*table.files()).write_bytes(b"PAR1")
    with pytest.raises(InputError, match="damaged"):
        read(table.url)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match="delta extra"):
        read(table.url)
