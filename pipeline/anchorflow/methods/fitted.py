"""What the rest of the pipeline needs of a method's result, whether it is topics or causes."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

from anchorflow.arrays import Array, Floats, Integers
from anchorflow.methods.causes import Causes
from anchorflow.methods.topics import Topics

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Fitted(Protocol):
    kind: ClassVar[str]
    """Its name in a run's records."""
    nouns: ClassVar[tuple[str, str, str]]
    """What users call one of its components, one row of the input, and one column of the counts."""
    scores_empty_rows: ClassVar[bool]

    def __len__(self) -> int: ...

    @property
    def table(self) -> "Floats | csr_array":
        """The components in the model's own form, which is sparse for a large one."""

    @property
    def components(self) -> Floats:
        """Components x columns of the counts."""

    @property
    def shares(self) -> Floats: ...

    def anchor_columns(self) -> dict[int, int]:
        """The anchor of each component that has one."""

    def take(self, order: Integers) -> Self:
        """These components alone, in this order."""

    def inference(self) -> Callable[["csr_array"], Floats]:
        """From counts to rows x components, float32. It lays the model out once, so keep it for many calls."""

    def arrays(self) -> dict[str, Array]:
        """What a run stores."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], stored_format: int) -> Self:
        """Read what `arrays` gave in any released format."""

    def exported(self) -> dict[str, Array]:
        """What `export` writes to .npz beside the components."""


KINDS: dict[str, type[Fitted]] = {Topics.kind: Topics, Causes.kind: Causes}
