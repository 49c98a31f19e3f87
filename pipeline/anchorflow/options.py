"""The base of every group of settings, and the one place where given values are checked."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from anchorflow.errors import InputError

Group = TypeVar("Group", bound="Options")


class Options(BaseModel):
    """Each field is at once a flag, a flow-file key and a keyword argument; its description is the help text.

    Modules that define options import nothing heavy, because `--help` loads them all.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """Settings from flags, a flow file or keyword arguments; anything wrong is one `InputError`."""
        # Python cannot spell a setting such as `from`, so its field ends in an underscore.
        given = {f"{key}_" if f"{key}_" in cls.model_fields else key: value for key, value in given.items()}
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
