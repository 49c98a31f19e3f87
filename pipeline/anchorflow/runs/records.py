"""The JSON files of a run folder. Every later release must read them: fields may be added, never changed."""

from typing import Any

from pydantic import BaseModel, ConfigDict

FORMAT = 1
DEFAULT_RETAIN = 10


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()


class Marker(Record):
    format: int


class Entry(Record):
    version: int
    folder: str
    published: str


class Manifest(Record):
    """The state of a run. Each change writes the next manifest, and the last one counts."""

    sequence: int = 0
    attempt: str = ""
    """Tells a job's own manifest from an equal one that a racing job wrote."""
    current: int = 0
    versions: list[Entry] = []
    names: dict[int, str] = {}
    next_topic_id: int = 0
    retain: int = DEFAULT_RETAIN

    @property
    def next_version(self) -> int:
        return max((entry.version for entry in self.versions), default=0) + 1


class Unexplained(Record):
    """A theme that no topic explains, and about what share of the corpus it is."""

    share: float
    words: list[str]


class Changes(Record):
    """How a version differs from its parent."""

    drift: dict[int, float] = {}
    added: list[int] = []
    retired: list[int] = []
    themes: list[Unexplained] = []


class Trust(Record):
    """A row whose fit is under `cut` is weak. Fits are scaled by the `n_words` that the vocabulary had at the time."""

    cut: float
    n_words: int


class Version(Record):
    format: int = 1
    """The format that the version's files were written in. Format 1 did not record it."""
    number: int
    kind: str
    topic_ids: list[int]
    folder: str
    parent: int | None = None
    ancestors: list[str] = []
    """The folders of the versions that led here, whether or not they are still kept."""
    corpus: str | None
    """None for data that was given in memory."""
    settings: dict[str, Any]
    setting_files: dict[str, str] = {}
    """A digest of each file that a setting names, and the name and code digest of any Python tokenizer."""
    report_settings: dict[str, Any]
    """With the date format as it was found."""
    tuning: dict[str, Any] = {}
    """The constants that the methods ran with."""
    given_names: dict[int, str] = {}
    facts: dict[str, Any] = {}
    notes: list[str] = []
    changes: Changes = Changes()
    trust: Trust | None = None
    """None for causes, and in format 1."""


class Part(Record):
    """One piece of the corpus, and the files that its scoring left. Paths are relative to the run folder."""

    key: str
    piece: dict[str, Any]
    rows: str
    digest: str
    cached: list[str]


class Parts(Record):
    parts: list[Part]
