import os

import pytest

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.listing import find_shards
from anchorflow.errors import InputError
from tests.support.corpora import write_shard
from tests.support.rows import read_rows


def fill(folder, *names):
    for name in names:
        write_shard(folder / name, text=[name])


def names_in(source):
    return [shard.name for shard in find_shards(str(source), ReadOptions())]


def test_markers_and_unfinished_files_are_passed_over(tmp_path):
    fill(tmp_path, "b.parquet", "a/c.snappy.PARQUET", "_temporary/0/d.parquet", ".e.parquet", "f.parquet.tmp")
    for name in ("_SUCCESS", ".b.parquet.crc", "README.md", "LICENSE", "a_$folder$", "dataset_info.json"):
        (tmp_path / name).write_text("{}")
    assert names_in(tmp_path) == ["a/c.snappy.PARQUET", "b.parquet"]


def test_parquet_needs_no_extension(tmp_path):
    fill(tmp_path, "000000_0", "part-1.c000")
    assert [text for _, text in read_rows(tmp_path)] == ["000000_0", "part-1.c000"]


def test_files_globs_and_names_that_look_like_globs(tmp_path):
    fill(tmp_path, "_in [1]/a.parquet", "x/y=1/a.parquet", "x/y=2/b.parquet", "x/c.parquet")
    assert names_in(tmp_path / "_in [1]") == names_in(tmp_path / "_in [1]/a.parquet") == ["a.parquet"]
    assert names_in(tmp_path / "x/*.parquet") == ["c.parquet"]
    assert names_in(tmp_path / "x/y=*/*") == ["y=1/a.parquet", "y=2/b.parquet"]
    assert names_in(tmp_path / "x/y=*") == ["y=1/a.parquet", "y=2/b.parquet"]
    assert names_in(tmp_path / "x/**/b.parquet") == ["y=2/b.parquet"]


def test_links_are_followed(tmp_path):
    fill(tmp_path, "store/a.parquet")
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/file.parquet").symlink_to(tmp_path / "store/a.parquet")
    (tmp_path / "corpus/folder").symlink_to(tmp_path / "store")
    (tmp_path / "corpus/loop").symlink_to(tmp_path / "corpus")
    assert [row[0] for row in read_rows(tmp_path / "corpus")] == ["file.parquet:0", "folder/a.parquet:0"]


@pytest.mark.parametrize("source", ["", "lake", "lake/day=1", "lake/*/*.parquet", "lake/day=1/*"])
@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta"), (".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_table_formats_are_refused_by_name(tmp_path, marker, kind, source):
    fill(tmp_path / "lake", "day=1/a.parquet", marker)
    with pytest.raises(InputError, match=f"lake is a table in {kind} format"):
        names_in(tmp_path / source)


def test_a_table_beside_the_corpus_does_no_harm(tmp_path):
    fill(tmp_path, "a.parquet", "lake/b.parquet", "lake/_delta_log/0.json")
    assert names_in(tmp_path / "*.parquet") == ["a.parquet"]


def test_missing_and_empty_sources_are_named(tmp_path):
    with pytest.raises(InputError, match=r"no such file or folder: .*typo"):
        names_in(tmp_path / "typo")
    for source in (tmp_path, tmp_path / "*.parquet", tmp_path / "typo/*.parquet"):
        with pytest.raises(InputError, match="no shards in"):
            names_in(source)
    (tmp_path / "book.docx").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"It holds book\.docx"):
        names_in(tmp_path)


def test_a_link_stands_for_its_file_as_it_is_now(tmp_path):
    file = write_shard(tmp_path / "store/a.parquet", text=["one"])
    os.utime(file, (0, 1000))
    (tmp_path / "corpus").mkdir()
    (link := tmp_path / "corpus/a.parquet").symlink_to(file)
    assert read_rows(link) == read_rows(link.parent) == read_rows(link.parent / "*") == [("a.parquet:0", "one")]
    file.unlink()
    with pytest.raises(InputError, match="link to a file that does not exist"):
        read_rows(link.parent)


def test_a_stray_file_does_not_push_a_corpus_aside(tmp_path):
    (tmp_path / "a.csv").write_text("text\n" + "some words\n" * 200)
    fill(tmp_path, "a.parquet")
    assert names_in(tmp_path) == ["a.parquet"]
    (tmp_path / "a.parquet").rename(tmp_path / "new.parquet")
    with pytest.raises(InputError, match=r"two formats: new\.parquet and a\.csv.*--input-format csv"):
        names_in(tmp_path)
    assert len(read_rows(tmp_path, input_format="csv")) == 200
    (tmp_path / "a.csv").write_text("label\n" + "some words\n" * 200)
    assert names_in(tmp_path) == ["new.parquet"]


def test_a_side_file_without_the_text_is_named_as_one(tmp_path):
    (tmp_path / "codes.csv").write_text("code\n1\n")
    (tmp_path / "posts.csv").write_text("text\nsome words\n")
    with pytest.raises(InputError, match=r"codes\.csv: There is no column 'text'. posts\.csv has it.*--skip-bad"):
        read_rows(tmp_path)
    assert read_rows(tmp_path, skip_bad_shards=True) == [("posts.csv:0", "some words")]
