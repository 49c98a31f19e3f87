"""A short label for each topic and group: the few words that best tell it from its siblings."""

from collections.abc import Iterator, Sequence

import numpy as np

from anchorflow.arrays import Floats
from anchorflow.model.tree import Tree
from anchorflow.model.words import DEFAULT_RELEVANCE, Table, pooled, relevance_order, top_words, word_frequencies

_LABEL_WORDS = 3
_CANDIDATES = 30
_STEM = 4


def default_labels(tree: Tree, table: Table, shares: Floats, words: Sequence[str]) -> dict[int, str]:
    """No two labels of one level have the same words."""
    frequencies, labels = word_frequencies(table, shares), {}
    above: tuple[Table, Floats] = frequencies[None] / shares.sum(), shares.sum(keepdims=True)
    parents = np.zeros(len(shares), int)
    for level, ids in enumerate(tree.levels, 1):
        owners = tree.owners(level)
        own = (table, shares) if level == len(tree.levels) else pooled(table, shares, owners)
        columns, chances = top_words(own[0], _CANDIDATES)
        parents = parents[np.unique(owners, return_index=True)[1]]
        # What the parent has of each word, less this one's part, is what the siblings have.
        whole = above[0][np.repeat(parents, columns.shape[1]), columns.ravel()].reshape(columns.shape)
        rest = np.maximum(whole * above[1][parents, None] - chances * own[1][:, None], 0)
        rest /= np.maximum(above[1][parents] - own[1], 1e-3 * own[1] + 1e-30)[:, None]
        order = relevance_order(chances, rest + frequencies[columns], DEFAULT_RELEVANCE)
        taken: set[frozenset[str]] = set()
        for node, best in zip(ids, np.take_along_axis(columns, order, axis=1).tolist(), strict=True):
            labels[node] = _label(node, _unlike([words[column] for column in best]), taken)
        above, parents = own, owners
    return labels


def _label(node: int, candidates: Iterator[str], taken: set[frozenset[str]]) -> str:
    """The best words, with the last giving way to the next while another label has the same."""
    chosen = [word for _, word in zip(range(_LABEL_WORDS), candidates, strict=False)]
    while frozenset(chosen) in taken:
        chosen[-1] = next(candidates, f"#{node}")
    taken.add(frozenset(chosen))
    return ", ".join(chosen)


def _unlike(candidates: list[str]) -> Iterator[str]:
    """Leave out what adds nothing to an earlier word.

    >>> list(_unlike(["game", "games", "new york", "york", "art", "article"]))
    ['game', 'new york', 'art', 'article']
    """
    seen: list[str] = []
    for word in candidates:
        parts = word.replace("_", " ").split() or [word]
        if not any(_is_form_of(part, other) for part in parts for other in seen):
            seen += parts
            yield word


def _is_form_of(first: str, second: str) -> bool:
    short, long = sorted((first, second), key=len)
    return long in (short, f"{short}s") or (len(short) >= _STEM and long.startswith(short) and short.isalpha())
