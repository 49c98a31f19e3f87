"""The bases of every job's settings, and the one place where given values are checked."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import PurePath
from typing import Any, ClassVar, Self, TypeVar

from pydantic import ConfigDict, Field, ValidationError, model_validator

from anchorflow.corpus.options import ReadOptions
from anchorflow.errors import InputError
from anchorflow.options import Options
from anchorflow.report.options import ReportOptions
from anchorflow.runtime.options import ClusterOptions

Group = TypeVar("Group", bound=Options)


class JobSettings(Options):
    # YAML reads a column or a topic called 2020 as a number.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    arguments: ClassVar[tuple[str, ...]] = ()
    """The fields that the command line takes by position."""

    @model_validator(mode="before")
    @classmethod
    def _paths_as_text(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {key: str(value) if isinstance(value, PurePath) else value for key, value in given.items()}

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """Settings from flags, a flow file or keyword arguments; anything wrong is one `InputError`."""
        for key in given:
            if key not in cls.model_fields:
                raise InputError(f"There is no setting {key!r}. {suggestion(key, cls.model_fields)}")
        try:
            return cls(**given)
        except ValidationError as error:
            raise InputError(_explain(error)) from None

    def only(self, group: type[Group]) -> Group:
        """One group of these settings, without the rest: small to send to workers, and steady to fingerprint."""
        values = {name: getattr(self, name) for name in group.model_fields}
        return group.model_construct(self.model_fields_set & values.keys(), **values)


class RunSettings(JobSettings):
    """For jobs on a run that exists."""

    arguments: ClassVar[tuple[str, ...]] = ("run",)

    run: str = Field(min_length=1, description="The run folder: a path or an fsspec URL.")


class VersionSettings(RunSettings):
    version: int | None = Field(None, ge=1, description="Use this version of the model, not the current one.")


class PlannedSettings(JobSettings):
    dry_run: bool = Field(False, description="Print the plan and its memory, and change nothing.")


class RowOptions(Options):
    min_weight: float = Field(
        0.01, ge=0, le=1, description="Leave smaller weights out of the document rows; 0 lists every topic."
    )


class NewRunSettings(PlannedSettings, ClusterOptions, ReportOptions, RowOptions, ReadOptions):
    """For jobs that start a run. The first of `arguments` is the field that holds the input."""

    finds: ClassVar[str]
    """The kind of run, and the field that says how many: `topics` or `causes`."""

    out: str = Field(min_length=1, description="The run folder to write: a path or an fsspec URL.")
    overwrite: bool = Field(False, description="Replace the run in that folder, once the new one is complete.")

    @property
    def source(self) -> Any:
        return getattr(self, self.arguments[0])

    @property
    def planned_size(self) -> int:
        """The number of topics or causes that a dry run reckons with."""
        size = getattr(self, self.finds)
        return 100 if size == "auto" else int(size)


def restored(group: type[Group], saved: Mapping[str, Any]) -> Group:
    """One group of the settings that a run saved. A setting added since then takes its default."""
    return group(**{name: value for name, value in saved.items() if name in group.model_fields})


def suggestion(mistyped: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    close = get_close_matches(mistyped, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."


def _explain(error: ValidationError) -> str:
    """One sentence for each setting. A union reports once for each of its types, and those are joined."""
    causes: dict[str, list[str]] = {}
    for problem in error.errors():
        cause = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
        if not problem["loc"]:
            return f"{cause}."
        if problem["type"] == "missing":
            return f"The setting {problem['loc'][0]!r} is required."
        causes.setdefault(f"Bad value {problem['input']!r:.80} for {problem['loc'][0]}", []).append(cause)
    return " ".join(f"{subject}: {'; or '.join(each)}." for subject, each in causes.items())
