"""The JSON files of a run folder. Every later release must read them: fields may be added, never changed."""

import zlib
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

FORMAT = 2
DEFAULT_RETAIN = 10

_OPENING = b'{"checksum": "'


def checksum(data: bytes | memoryview) -> int:
    return zlib.crc32(data)


def sealed(data: bytes) -> bytes:
    """The data followed by its checksum."""
    return data + checksum(data).to_bytes(4)


def unsealed(data: bytes) -> bytes:
    """
    >>> unsealed(sealed(b"rows"))
    b'rows'
    """
    if len(data) <= 4 or sealed(data[:-4]) != data:
        raise ValueError("The checksum does not match.")
    return data[:-4]


class Record(BaseModel):
    """Its first line holds a checksum of the others. Records of format 1 have none."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_bytes(self) -> bytes:
        return _with_checksum(self.model_dump_json(indent=1).encode().removeprefix(b"{\n"))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises ValueError if the record is damaged."""
        if data.startswith(_OPENING) and data != _with_checksum(data.partition(b"\n")[2]):
            raise ValueError("The checksum does not match.")
        return cls.model_validate_json(data)


def _with_checksum(lines: bytes) -> bytes:
    return b'%s%08x",\n%s' % (_OPENING, checksum(lines), lines)


class Marker(Record):
    format: int
    sequence: int = 0
    """The last manifest that is known to have been written, so that its loss shows."""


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
    suggested_by: dict[int, str] = {}
    """For each name that no person gave, the language model that wrote it."""
    next_topic_id: int = 0
    """Groups take their ids from here too."""
    last_version: int = 0
    """The highest number that a version has had, so that none is used twice."""
    retain: int = DEFAULT_RETAIN

    @property
    def next_version(self) -> int:
        return max([self.last_version, *(entry.version for entry in self.versions)]) + 1

    @property
    def is_rolled_back(self) -> bool:
        return self.current < self.next_version - 1


class Unexplained(Record):
    """A theme that no topic explains, and about what share of the corpus it is."""

    share: float
    words: list[str]


class Changes(Record):
    """How a version's topics differ from earlier ones."""

    drift: dict[int, float] = {}
    """How far each topic's words are from those that it had when it got its id."""
    added: list[int] = []
    retired: list[int] = []
    themes: list[Unexplained] = []
    earlier_words: dict[int, list[str]] = {}
    """After a refit, the first words of each topic that there was before."""
    successors: dict[int, int] = {}
    """For each retired id, the topic that is now nearest to it."""
    heirs: dict[int, int] = {}
    """For each retired topic or group whose theme lives on in other words, the new id that takes its name."""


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
    groups: dict[int, int] | None = None
    """The tree: the group above each topic or group that is not at the top. Format 1 has none."""
    dropped: dict[int, int] = {}
    """The row of each dropped topic among the stored ones. It goes on taking its documents, so that no other does."""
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
    topics_from: str | None = None
    """The folder of the earlier version whose topics these are, if they were held still."""
    includes: list[str] = []
    """The folders of kept versions whose parts are all among this one's, so that a night need not read their lists."""
    recent: list[str] = []
    """The keys of the pieces that were searched for new themes, oldest first."""
    checksums: dict[str, list[int]] = {}
    """For each file of the version's folder. While a file is being replaced, either of two is right."""

    @property
    def topics_key(self) -> str:
        """Versions with the same key give a document the same row."""
        return self.topics_from or self.folder


class Part(Record):
    """One piece of the corpus, and the files that its scoring left. Paths are relative to the run folder."""

    key: str
    piece: dict[str, Any]
    rows: str
    digest: str
    cached: list[str]
    checksum: int | None = None
    """Of the file of rows."""
    n_repeated: int = 0
    index: str | None = None
    """The file that has a hash of each row's id and text."""


class Parts(Record):
    parts: list[Part]
