"""Turn the fields of a settings class into click's arguments and options."""

from collections.abc import Callable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click
from pydantic.fields import FieldInfo

from anchorflow.jobs.settings import JobSettings

_PLACEHOLDERS: dict[object, str] = {int: "N", float: "X"}


def parameters(settings: type[JobSettings]) -> list[click.Parameter]:
    """Click only collects text. The settings class converts and checks it, as it does for flow files and Python."""
    fields = _own_first(settings)
    arguments = [click.Argument([name], required=fields[name].is_required()) for name in settings.arguments]
    options = [
        _option(name, field) for name, field in fields.items() if name not in settings.arguments and _has_flag(field)
    ]
    return [*arguments, *options]


def given_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """What the user typed, with `--keep a,b --keep c` as one list."""
    given = {name: value for name, value in values.items() if value not in (None, ())}
    for name, value in given.items():
        if isinstance(value, tuple):
            given[name] = [item for listed in value for item in listed.split(",")]
    return given


def arguments_help(settings: type[JobSettings]) -> str:
    return "\n\n".join(f"{name.upper()}: {settings.model_fields[name].description}" for name in settings.arguments)


def _own_first(settings: type[JobSettings]) -> dict[str, FieldInfo]:
    """The job's own fields, then the inherited ones; `out` always leads."""
    fields = settings.model_fields
    return dict(sorted(fields.items(), key=lambda item: (item[0] != "out", item[0] not in settings.__annotations__)))


def _option(name: str, field: FieldInfo) -> click.Option:
    flag = name.replace("_", "-")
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
    return _PLACEHOLDERS.get(kind, "TEXT")


def _has_flag(field: FieldInfo) -> bool:
    """Functions can be given only from Python, and a field with one possible value needs no flag."""
    return _kinds(field.annotation) != [Literal[True]] and any(
        get_origin(kind) is not Callable for kind in _kinds(field.annotation)
    )
