from datetime import date

import pyarrow as pa
import pytest

from anchorflow.corpus.options import ReadOptions
from anchorflow.errors import InputError
from anchorflow.report.columns import check_columns, read_labels
from anchorflow.report.options import ReportOptions
from tests.support.reports import pieces_of


def checked(folder, values, **options):
    pieces = pieces_of(folder, pa.table({"text": ["words"] * len(values), "tag": values}), 2)
    return pieces, check_columns(pieces, ReadOptions(), ReportOptions(**options))


@pytest.mark.parametrize(("other", "day"), [("25.04.2020", date(2020, 4, 3)), ("04/25/2020", date(2020, 3, 4))])
def test_one_value_settles_day_and_month_for_every_piece(tmp_path, other, day):
    pieces, options = checked(tmp_path, ["03/04/2020", other], time_column="tag")
    assert read_labels(pieces[0], ReadOptions(), options).days.tolist() == [day]


def test_a_given_format_settles_it_too(tmp_path):
    pieces, options = checked(tmp_path, ["03/04/2020", "05/04/2020"], time_column="tag", date_format="%m/%d/%Y")
    assert read_labels(pieces[1], ReadOptions(), options).days.tolist() == [date(2020, 5, 4)]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["03/04/2020", "05/04/2020"], {"time_column": "tag"}, "ambiguous.*--date-format %d/%m/%Y or"),
        (["25/04/2020", "04/25/2020"], {"time_column": "tag"}, "more than one order"),
        (["2020-01-01", "soon"], {"time_column": "tag"}, "'tag' in part=01/rows.parquet: 'soon' is not a date"),
        (["03/04/2020", "04/25/2020"], {"time_column": "tag", "date_format": "%d/%m/%Y"}, "'04/25/2020' is not"),
        ([None, "NA"], {"time_column": "tag"}, "holds no values"),
        (["3/4/20", "5/4/20"], {"time_column": "tag"}, "ambiguous.*%d/%m/%y or"),
        (["2020", "2021"], {"time_column": "tag", "date_format": "%Q"}, "not made of strptime codes"),
        ([None, ""], {"by": "tag"}, "holds no values"),
        ([1, 2], {"time_column": "tga"}, "tga"),
        ([1, 2], {"period": "year"}, "Name it with --time-column"),
        ([["a"], ["b"]], {"by": "tag"}, "cannot be read from .*list"),
        (["a", "b" * 400], {"by": "tag"}, "short labels"),
        (list(range(2100)), {"by": "tag"}, "over 2,000 groups"),
        (list(range(1, 4100)), {"time_column": "tag", "period": "year"}, "over 4,000 periods"),
    ],
)
def test_a_bad_column_is_refused_with_its_cause(tmp_path, values, options, message):
    with pytest.raises(InputError, match=message):
        checked(tmp_path, values, **options)


@pytest.mark.parametrize(
    ("values", "groups"),
    [
        (pa.array(["007", None]).dictionary_encode(), ["007", ""]),
        ([2.0, float("nan")], ["2", ""]),
        ([True, False], ["true", "false"]),
    ],
)
def test_groups_of_any_simple_type_become_labels(tmp_path, values, groups):
    pieces, options = checked(tmp_path, values, by="tag")
    assert [read_labels(piece, ReadOptions(), options).groups.item() for piece in pieces] == groups
