"""Files as survey tools, statistics packages, spreadsheets, mail programs and archives write them."""

import datetime
import json
import mailbox
import tempfile
from email.message import EmailMessage

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from anchorflow.corpus.formats import read_file
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.listing import find_shards
from anchorflow.errors import InputError
from tests.support.corpora import write_shard
from tests.support.rows import read_rows


def saved(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def test_a_named_column_is_read_or_missed_aloud(tmp_path):
    for name in "ab":
        table = saved(tmp_path / f"tables/{name}.txt", f'key\tAB\n{name}\t"Quoted" words\n')
        prose = saved(tmp_path / f"prose/{name}.txt", "AB some words\nmore words\n")
    assert read_rows(table.parent, text_column="AB", id_column="key") == [(name, '"Quoted" words') for name in "ab"]
    with pytest.raises(InputError, match=r"no column 'Abstract'\. The columns are 'key', 'AB'"):
        read_rows(table, text_column="Abstract")
    for source in (prose, prose.parent):
        for flag in ("text_column", "id_column"):
            with pytest.raises(InputError, match=r"\.txt: There is no column 'AB'.*read as plain text"):
                read_rows(source, **{flag: "AB"})


@pytest.mark.parametrize("ids", [["risk; policy", "model"] * 20, [None if n % 3 else str(n) for n in range(40)]])
def test_a_column_that_cannot_be_an_id_is_not_taken_by_its_name(tmp_path, capsys, ids):
    file = write_shard(tmp_path / "a.parquet", ID=ids, text=[f"text {row}" for row in range(40)])
    assert [row[0] for row in read_rows(file)] == [f"a.parquet:{row}" for row in range(40)]
    assert "--id-column" in capsys.readouterr().err
    assert [row[0] for row in read_rows(file, id_column="ID")] == ids


def test_rows_delivered_again_keep_their_ids(tmp_path):
    file = write_shard(tmp_path / "a.parquet", id=[1, 2] * 20, text=["one", "two"] * 20)
    assert [row[0] for row in read_rows(file)] == [1, 2] * 20


ANSWERS = "".join(f"{row},2024-01-{row:02d} 09:00,{20 + row},answer {row}\n" for row in range(1, 13))


@pytest.mark.parametrize(
    ("top", "n_extra", "n_rows"),
    [
        ('Number,Sent on,Your age,"Why, then?"\n"{""q"":1}","{""q"":2}","{""q"":3}","{""q"":4}"\n', 2, 12),
        (",,,Open answer\n", 1, 12),
        (",,years,\n", 1, 12),
        ("0,2023-12-31 09:00,unknown,an answer\n", 0, 13),
        ("n/a,n/a,n/a,an answer\n", 0, 13),
    ],
)
def test_extra_header_rows_are_left_out_aloud(tmp_path, capsys, top, n_extra, n_rows):
    assert len(read_rows(saved(tmp_path / "a.csv", f"n,sent,age,text\n{top}{ANSWERS}Total,,318,\n"))) == n_rows
    assert (f"a.csv: Left out {n_extra} extra header row" in capsys.readouterr().err) == bool(n_extra)


def test_files_joined_end_to_end_and_a_question_with_commas(tmp_path):
    file = saved(tmp_path / "a.csv", '\ufeffid,"Why, then?"\n1,one\n' * 2)
    assert read_rows(file, text_column="Why, then?") == [("1", "one")] * 2


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("corner", [[], ['""']], ids=["write.table", "write.csv"])
def test_tables_from_r(tmp_path, separator, corner):
    rows = [[*corner, '"text"', '"land"', '"age"'], ['"1"', '"a b"', "NA", "NA"], ['"2"', '"c"', '"NA"', "31"]]
    if corner and separator == " ":
        rows[0][0] = '"n"'
    file = saved(tmp_path / "a.csv", "".join(separator.join(row) + "\n" for row in rows))
    assert [row[1:] for row in read_rows(file, ["land"])] == [("a b", None), ("c", "NA")]
    assert [row[1] for row in read_rows(file, filter="age >= 30")] == ["c"]


def test_na_is_a_value_among_ids_and_where_a_filter_asks_for_it(tmp_path):
    file = saved(tmp_path / "a.csv", "id,text,region\nNA,one,NA\nEU,two,Europe\nXX,three,\n")
    assert read_rows(file, filter="region in (NA, Europe)") == [("NA", "one"), ("EU", "two")]
    assert read_rows(file, filter="region is null") == [("NA", "one"), ("XX", "three")]


def test_int96_dates_of_any_century(tmp_path):
    dates = [datetime.datetime(1641, 5, 6), datetime.datetime(9999, 12, 31)]
    file = tmp_path / "a.parquet"
    table = pa.table({"text": ["old", "open"], "date": dates})
    pq.write_table(table, file, use_deprecated_int96_timestamps=True, store_schema=False)
    assert [row[2] for row in read_rows(file, ["date"])] == dates
    assert [row[1] for row in read_rows(file, filter="date >= 2020-01-01")] == ["open"]


def test_half_an_emoji_costs_one_character(tmp_path, monkeypatch):
    monkeypatch.setattr("anchorflow.corpus.formats.json_lines.CHUNK_CHARACTERS", 5)
    texts = ["cut \ud83d", "\ude00 cut", "whole 😀", "about \\ud83d"]
    expected = ["cut \ufffd", "\ufffd cut", *texts[2:]]
    file = saved(tmp_path / "a.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts))
    assert [row[1] for row in read_rows(file)] == [row[1] for row in read_rows(texts)] == expected


def test_a_dump_with_a_long_window_and_no_telling_name(tmp_path):
    content = b'{"id": "a", "body": "one"}\n{"id": "b", "body": "two"}\n'
    # A frame that asks for a window of 2 GiB, and holds one uncompressed block.
    frame = b"\x28\xb5\x2f\xfd\x00\xa8" + (len(content) << 3 | 1).to_bytes(3, "little") + content
    assert read_rows(saved(tmp_path / "posts_2020-01.zst", frame), text_column="body") == [("a", "one"), ("b", "two")]
    with pytest.raises(InputError, match=r"no column 'text'\. The columns are 'id', 'body'"):
        read_rows(tmp_path)
    with pytest.raises(InputError, match="damaged"):
        read_rows(saved(tmp_path / "cut.jsonl.zst", frame[:-27]), text_column="body")


@pytest.mark.parametrize(("name", "content"), [("a.jsonl", '{"text": "one"}\n'), ("a.csv", "text\none\n")])
def test_a_conversion_keeps_no_file_that_a_kill_could_leave(tmp_path, monkeypatch, name, content):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    (shard,) = find_shards(str(saved(tmp_path / name, content)), ReadOptions())
    halfway = read_file(shard, ReadOptions())
    assert len(next(halfway)) == 1
    assert not list(scratch.iterdir())


def test_a_workbook_with_titles_dates_and_several_sheets(tmp_path, capsys):
    sent = datetime.datetime(2024, 2, 3, 9, 15)
    sheets = {
        "About": [["Collected in spring"]],
        "North": [["Answers"], [], ["id", "Text", "sent"], [7, "two\r\nlines", sent], [], ["007", 12, None]],
        "South": [["text", "id", "sent"], ["more", 9, sent.date()]],
        "Counts": [["word", "share"], ["text", 0.25], ["other", 0.75]],
    }
    with xlsxwriter.Workbook(file := tmp_path / "a.xlsx", {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate([*rows, ["by the council"]] if name == "About" else rows):
                sheet.write_row(number, 0, row)
    assert read_rows(file, ["sent", "sheet"]) == [
        ("7", "two\nlines", sent, "North"),
        ("007", "12", None, "North"),
        ("9", "more", datetime.datetime(2024, 2, 3), "South"),
    ]
    assert "'About'" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"b\.xlsx: The workbook does not open"):
        read_rows(saved(tmp_path / "b.xlsx", file.read_bytes()[:300]))


def mail(body, subject="Re: Café hours", **content):
    message = EmailMessage()
    message["From"], message["Date"], message["Subject"] = "a@example.org", "1 Jan 2024 10:00:00 +0100", subject
    message.set_content(body, **content)
    return message


def with_other_parts():
    message = mail("größe")
    message.add_alternative("<p>größe</p>", subtype="html")
    message.add_attachment("other words", filename="notes.txt")
    return message


MAIL = [
    mail("größe", cte="base64"),
    mail("größe", cte="quoted-printable"),
    mail("größe", cte="8bit", charset="latin-1"),
    mail("größe\n\nOn 1 Jan 2024, b@example.org\nwrote:\n> earlier\n>> words\n"),
    mail("Am 1.1.2024 schrieb B:\n> earlier\ngröße\n-- \nA signature\n"),
    mail("größe\n\n-----Original Message-----\nFrom: B\nSent: Monday\nTo: A\n\nearlier words\n"),
    mail("<div>größe</div><blockquote>earlier<blockquote>more</blockquote>words</blockquote>", subtype="html"),
    mail("---- Forwarded ----\nFrom: B\nDate: Monday\nTo: A\n\ngröße\n", subject="Fwd: Café hours"),
    with_other_parts(),
]


@pytest.mark.parametrize("kept_as", ["{}.eml", "{}", "mbox"])
def test_mail_is_its_subject_and_own_words(tmp_path, kept_as):
    for number, message in enumerate(MAIL):
        if kept_as == "mbox":
            (box := mailbox.mbox(tmp_path / "all.mbox")).add(message)
            box.close()
        else:
            saved(tmp_path / kept_as.format(number), message.as_bytes())
    sent = datetime.datetime(2024, 1, 1, 9, tzinfo=datetime.UTC)
    rows = [(text.split(), *rest) for _, text, *rest in read_rows(tmp_path, ["from", "date"])]
    assert rows == [(["Café", "hours", "größe"], "a@example.org", sent)] * len(MAIL)


def test_na_among_codes_of_places_is_one_of_them(tmp_path):
    file = saved(tmp_path / "a.csv", "text,country,age\none,NA,NA\ntwo,DE,31\nthree,,40\n")
    assert [row[2:] for row in read_rows(file, ["country", "age"])] == [("NA", None), ("DE", "31"), (None, "40")]


@pytest.mark.parametrize(
    ("row_filter", "texts"),
    [
        ("stars != 5", "bc"),
        ("stars = -1", "c"),
        ("stars in (4.50, 5)", "ab"),
        ("spam != true", "b"),
        ("month in (1, 10)", "ab"),
        ("month in ('1', '10')", "b"),
    ],
)
def test_a_bare_number_or_truth_value_matches_however_the_file_writes_it(tmp_path, row_filter, texts):
    file = saved(tmp_path / "a.csv", "text,stars,spam,month\na,5.0,True,01\nb,4.5,FALSE,10\nc,-1.0,TRUE,11\nd,,,\n")
    assert "".join(text for _, text in read_rows(file, filter=row_filter)) == texts


def test_a_number_is_not_compared_with_decimal_commas(tmp_path):
    file = saved(tmp_path / "a.csv", "text;stars\na;4,5\nb;5\n")
    with pytest.raises(InputError, match="numbers such as '4,5'"):
        read_rows(file, filter="stars != 4.5")
    assert read_rows(file, filter="stars != '4,5'") == [("a.csv:1", "b")]
