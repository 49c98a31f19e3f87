"""What the methods may ask of the moments, whichever form holds them."""

from typing import Literal, Protocol

from dask.delayed import Delayed

from anchorflow.arrays import Floats

Weighting = Literal["presence", "counts"]
Form = Literal["stored", "factored"]

# Above this rank, the projected third moment is contracted without being formed.
MOST_FORMED_RANK = 256


class SecondMoment(Protocol):
    """Q is the words-by-words second moment, over distinct token positions; it sums to 1.

    Arguments and results are tasks, so that thin matrices move between workers and not through the client.
    """

    @property
    def row_sums(self) -> Floats:
        """Q's row sums: each word's probability. Zero for a word that never meets another."""

    @property
    def self_pairs(self) -> Floats:
        """The diagonal that was taken off Q. With it added back, Q is positive semidefinite."""

    def times(self, thin: Delayed) -> Delayed:
        """Q @ thin, for float32 words x r."""


class Moments(SecondMoment, Protocol):
    """Q, and the third moment E3 of the same kind."""

    @property
    def form(self) -> Form: ...

    def third(self, basis: Delayed) -> Delayed:
        """E3 with each mode multiplied by the words x r basis: r x r x r."""
