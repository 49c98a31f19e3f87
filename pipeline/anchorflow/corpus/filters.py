"""`--filter`: a SQL condition, parsed by sqlglot and turned into an Arrow expression.

The same condition prunes partitions, then row groups by their statistics, and last selects the rows.
"""

import operator
import re
from collections.abc import Mapping
from functools import cache, reduce
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from anchorflow.corpus.columns import ColumnPath, column_type, find_name
from anchorflow.errors import InputError

_ORDERINGS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_STRINGS = (pa.string(), pa.large_string())
_KEYWORDS = {"and", "or", "not", "in", "is", "null"}
_TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|[=!<>]+|[^\s'"`=!<>(),]+|\S""")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_TYPED = re.compile(r"-?[0-9]+(\.[0-9]+)?|true|false", re.IGNORECASE)


@cache
def parse_filter(text: str) -> Any:
    """sqlglot's tree. Names and most values are strings in it, until a column gives a value its type."""
    import sqlglot

    try:
        tree = sqlglot.parse_one(_with_words_quoted(text))
        _tests(tree)
    except (sqlglot.errors.SqlglotError, ValueError):
        raise InputError(
            f"cannot read the filter {text!r}. Write conditions such as year >= 2020, "
            "lang in ('en', 'de') or title is not null, and join them with and / or"
        ) from None
    return tree


def _with_words_quoted(text: str) -> str:
    """In plain SQL, 2021-06-01 would be a subtraction, and a column named `order` a syntax error."""
    tokens = _TOKEN.findall(text)
    quoted = []
    for before, token, after in zip([" ", *tokens], tokens, [*tokens[1:], " "], strict=False):
        is_operand = before[0] in "=!<>," or after[0] in "=!<>," or before + after == "()"
        is_typed_value = _TYPED.fullmatch(token) and (before[0] in "=!<>," or after in ",)")
        if token[0] in '"`' and len(token) > 1:
            token = token[1:-1].replace('""', '"')
        elif token[0] in "'\"`=!<>()," or (token.lower() in _KEYWORDS and not is_operand) or is_typed_value:
            quoted.append(token)
            continue
        quoted.append("'" + token.replace("'", "''") + "'")
    return " ".join(quoted)


def _tests(node: Any) -> list[tuple[str, list[str]]]:
    """The column and the values of each comparison. Any other piece of SQL is a ValueError."""
    if node.key in ("and", "or", "not", "paren"):
        return [test for child in node.iter_expressions() for test in _tests(child)]
    operands = [child for child in node.iter_expressions() if (node.key, child.key) != ("is", "null")]
    is_known = len(operands) == 1 if node.key == "is" else len(operands) > 1
    is_plain = all(operand.is_string or is_typed(operand) for operand in operands)
    if node.key not in ("is", "in", "eq", "neq", *_ORDERINGS) or not is_known or not is_plain:
        raise ValueError(node.key)
    return [(node.this.name, compared_values(node))]


def compared_values(node: Any) -> list[str]:
    operands = (each for each in node.iter_expressions() if each is not node.this and each.key != "null")
    return [each.sql() if is_typed(each) else each.name for each in operands]


def is_typed(operand: Any) -> bool:
    """Whether a value is a number, true or false, and was written without quotes."""
    return bool(operand.is_number or operand.key == "boolean")


def filter_columns(row_filter: str) -> list[str]:
    return sorted({column for column, _ in _tests(parse_filter(row_filter))})


def columns_compared_with(value: str, row_filter: str | None) -> list[str]:
    tests = _tests(parse_filter(row_filter)) if row_filter else []
    return sorted({column for column, values in tests if value in values})


def matching_rows(row_filter: str, columns: Mapping[str, pa.Array]) -> pa.Array:
    """The positions of the rows that pass. A comparison on a column that is not given rules out no row."""
    # A column without values may have any type: pandas writes one as floats.
    given = {name: pa.nulls(len(each)) if each.null_count == len(each) else each for name, each in columns.items()}
    _check_text(row_filter, given)
    table = pa.table(given).append_column("", pa.arange(0, len(next(iter(given.values())))))
    try:
        condition = _expression(parse_filter(row_filter), {name: (name,) for name in given}, table.schema)
        return table.filter(condition)[""].combine_chunks()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise _misfit(" or ".join(map(repr, given)), error) from None


def _check_text(row_filter: str, columns: Mapping[str, pa.Array]) -> None:
    """Refuse dates and numbers that a text column holds in a form which a comparison would get wrong."""
    for node in parse_filter(row_filter).walk():
        column = columns.get(node.this.name) if node.key in ("eq", "neq", "in", *_ORDERINGS) else None
        if column is None or column.type not in _STRINGS:
            continue
        if node.key in _ORDERINGS and re.match(r"\d{4}-\d\d", node.expression.name):
            pattern, what = r"^(\d{1,3}\b|\d{4}[^-]|\pL+\W+\d)", "order dates"
            fix = "Save them as 2024-01-31, or in a column of dates."
        elif node.key not in _ORDERINGS and any(each.is_number for each in node.iter_expressions()):
            pattern, what = r"^-?[\d.]+(,\d+|[eE][-+]\d+)$", "compare numbers"
            fix = "Save them as 1234.5, or put the value in quotes to compare it as text."
        else:
            continue
        if len(others := column.filter(pc.match_substring_regex(column, pattern))):
            shown = f"{others[0].as_py()!r:.40}"
            raise InputError(f"--filter cannot {what} such as {shown} in column {node.this.name!r}. {fix}")


def may_match(row_filter: str, partition_values: Mapping[str, str | None]) -> bool:
    """False if a shard's partition values already rule out all its rows."""
    names = {column: find_name(column, list(partition_values)) for column in filter_columns(row_filter)}
    known = {column: pa.array([partition_values[name]], pa.string()) for column, name in names.items() if name}
    return not known or len(matching_rows(row_filter, known)) > 0


def groups_ruled_out(row_filter: str, parquet: IO[bytes], columns: Mapping[str, ColumnPath]) -> frozenset[int]:
    """The row groups whose statistics exclude a match. `columns` are those of the filter's that the file stores."""
    import pyarrow.dataset

    file = pyarrow.dataset.ParquetFileFormat().make_fragment(parquet)
    try:
        condition = _expression(parse_filter(row_filter), columns, file.physical_schema, for_statistics=True)
        possible = file.subset(condition).row_groups
    except (InputError, pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        # The rows will decide, or show that the filter does not fit its column.
        return frozenset()
    return frozenset(range(file.num_row_groups)).difference(group.id for group in possible)


def _expression(
    tree: Any, columns: Mapping[str, ColumnPath], schema: pa.Schema, for_statistics: bool = False
) -> pc.Expression:
    def build(node: Any, negated: bool) -> pc.Expression:
        # Negation is pushed down to the comparisons, so that one that cannot be decided may simply count as true.
        if node.key in ("not", "paren"):
            return build(node.this, negated != (node.key == "not"))
        if node.key in ("and", "or"):
            join = operator.and_ if (node.key == "and") != negated else operator.or_
            return reduce(join, (build(child, negated) for child in node.flatten()))
        ((name, values),) = _tests(node)
        if name not in columns:
            return pc.scalar(True)
        stored = column_type(schema, columns[name])
        negated ^= node.key == "neq" or bool(node.args.get("negate"))
        # Statistics leave NaN out.
        if for_statistics and pa.types.is_floating(stored) and (negated or node.key not in _ORDERINGS):
            return pc.scalar(True)
        try:
            return _comparison(node, negated, pc.field(*columns[name]), stored)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise _misfit(f"{name!r} ({stored}) with {', '.join(values)}", error) from None

    return build(tree, False)


def _comparison(node: Any, negated: bool, field: pc.Expression, stored: pa.DataType) -> pc.Expression:
    """As in SQL, a null meets no condition but `is null`."""
    kind, values = node.key, compared_values(node)
    if kind == "is":
        return field.is_valid() if negated else field.is_null()
    if pa.types.is_null(stored):
        return pc.scalar(False)
    if kind not in _ORDERINGS:
        found = field.isin(in_type(values, stored))
        if stored in _STRINGS and (typed := [each.sql() for each in filter(is_typed, node.iter_expressions())]):
            found |= pc.match_substring_regex(field, f"^({'|'.join(map(_spellings, typed))})$", ignore_case=True)
        return field.is_valid() & ~found if negated else found
    # Delimited files and partition folders hold numbers as text, which would put 999 after 2020.
    if stored in _STRINGS and _NUMBER.fullmatch(values[0]):
        field, stored = field.cast(pa.float64()), pa.float64()
    holds = _ORDERINGS[kind](field, in_type(values, stored)[0])
    return ~holds if negated else holds


def _spellings(value: str) -> str:
    """A pattern of the ways in which text holds a number or a truth value: 5 is also 05 and 5.0."""
    sign, (whole, _, fraction) = "-" * value.startswith("-"), value.lstrip("-").partition(".")
    if not whole.isdigit():
        return value
    return rf"{sign}0*{int(whole)}" + (rf"\.{digits}0*" if (digits := fraction.rstrip("0")) else r"(\.0*)?")


def in_type(values: list[str], wanted: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(wanted) and wanted.tz and not re.search(r"[T ].*[Z+-]", values[0]):
        return pc.assume_timezone(pa.array(values).cast(pa.timestamp(wanted.unit)), wanted.tz)
    return pa.array(values).cast(wanted)


def _misfit(what: str, error: Exception) -> InputError:
    return InputError(f"--filter cannot compare column {what}: {error}. Write the value in the column's own form.")
