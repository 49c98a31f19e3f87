"""What a job hands back, for a person to read or a scheduler to parse."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Summary:
    message: str = ""
    """One sentence on what was done. A job that only lists things leaves it empty."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Figures and paths, as JSON values."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """The closing table."""
    notes: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    """The time of each stage."""

    def as_json(self) -> Any:
        return self.as_object() if self.message else self.rows

    def as_object(self) -> dict[str, Any]:
        return {"message": self.message, **self.facts, "rows": self.rows, "notes": self.notes, "seconds": self.seconds}


def quantity(number: int, noun: str) -> str:
    """
    >>> quantity(1, "shard"), quantity(1200, "row")
    ('1 shard', '1,200 rows')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
