"""Turn the fields of a settings class into click's arguments and options."""

from collections.abc import Callable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.text_options import TextOptions
from anchorflow.jobs.settings import JobSettings
from anchorflow.methods.options import MethodOptions, NetworkOptions
from anchorflow.options import Options
from anchorflow.report.options import ReportOptions
from anchorflow.runtime.options import ClusterOptions

# A job's own flags lead its help, with the few of other groups that most users need.
_COMMON = ("out", "text_column", "id_column", "time_column", "by", "workers")
_HEADINGS: dict[type[Options], str] = {
    ReadOptions: "Reading the corpus",
    TextOptions: "Choosing words",
    MethodOptions: "The method",
    NetworkOptions: "The method",
    ReportOptions: "The report",
    ClusterOptions: "Where it runs",
}
_PLACEHOLDERS: dict[object, str] = {int: "N", float: "X", tuple: "A,B,..."}


class JobCommand(click.Command):
    """A command whose arguments and flags are the fields of a settings class, in groups."""

    def __init__(self, name: str, purpose: str, settings: type[JobSettings], callback: Callable[..., None]) -> None:
        fields = settings.model_fields
        arguments = [f"{argument.upper()}: {fields[argument].description}" for argument in settings.arguments]
        json_flag = click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON.")
        params = [*_parameters(settings), json_flag]
        super().__init__(name, callback=callback, params=params, help="\n\n".join([purpose, *arguments]))
        self._heading_of = {
            field: heading
            for group, heading in _HEADINGS.items()
            if issubclass(settings, group)
            for field in group.model_fields.keys() - set(_COMMON)
        }

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in ("Options", *_HEADINGS.values())}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections[self._heading_of.get(parameter.name or "", "Options")].append(row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


def _parameters(settings: type[JobSettings]) -> list[click.Parameter]:
    """Click only collects text. The settings class converts and checks it, as it does for flow files and Python."""
    fields = _own_first(settings)
    arguments = [click.Argument([name], required=fields[name].is_required()) for name in settings.arguments]
    options = [
        _option(name, field) for name, field in fields.items() if name not in settings.arguments and _has_flag(field)
    ]
    return [*arguments, *options]


def given_values(values: Mapping[str, Any], settings: type[JobSettings]) -> dict[str, Any]:
    """What the user typed, with `--keep a,b --keep c` as one list. For a list of lists, each flag stays apart."""
    given = {name: value for name, value in values.items() if value not in (None, ())}
    for name, value in given.items():
        if isinstance(value, tuple) and settings.model_fields[name].annotation != tuple[tuple[int, ...], ...]:
            given[name] = [item for listed in value for item in listed.split(",")]
    return given


def _own_first(settings: type[JobSettings]) -> dict[str, FieldInfo]:
    """The job's own fields, then the common ones, then the rest; `out` always leads."""
    fields, own = settings.model_fields, settings.__annotations__
    names = sorted(fields, key=lambda name: (name != "out", name not in own, name not in _COMMON))
    return {name: fields[name] for name in names}


def _option(name: str, field: FieldInfo) -> click.Option:
    flag = name.rstrip("_").replace("_", "-")
    kinds = _kinds(field.annotation)
    if kinds == [bool]:
        switch = f"--{flag}" if field.default is False else f"--{flag}/--no-{flag}"
        return click.Option([switch, name], is_flag=True, default=None, help=field.description)
    is_list = all(get_origin(kind) in (tuple, list) for kind in kinds)
    default = ",".join(map(str, field.default)) if isinstance(field.default, tuple | list) else field.default
    has_default = not field.is_required() and default not in (None, "")
    return click.Option(
        [f"--{flag}", name],
        multiple=is_list,
        required=field.is_required(),
        metavar="A,B,..." if is_list else "|".join(dict.fromkeys(map(_placeholder, kinds))),
        help=f"{field.description}  [default: {default}]" if has_default else field.description,
    )


def _kinds(annotation: Any) -> list[Any]:
    """The types that a value may have, apart from None."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return _kinds(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in _kinds(member)]
    return [] if annotation is NoneType else [annotation]


def _placeholder(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "|".join(map(str, get_args(kind)))
    return _PLACEHOLDERS.get(get_origin(kind) or kind, "TEXT")


def _has_flag(field: FieldInfo) -> bool:
    """Functions can be given only from Python, and a field with one possible value needs no flag."""
    return _kinds(field.annotation) != [Literal[True]] and any(
        get_origin(kind) is not Callable for kind in _kinds(field.annotation)
    )
