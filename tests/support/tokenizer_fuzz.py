"""Feed seeded noise through every text kernel. Run with NUMBA_BOUNDSCHECK=1, so that a stray index raises."""

import random

import numpy as np

from anchorflow.corpus.near_copies import CopyIndex, sign
from anchorflow.corpus.vocabulary.templates import learn_footers, learn_templates, remove_footers, remove_templates
from tests.support.texts import as_tokens

SCRAPS = [
    *"<>/!?=-&#;:@.'_+\"\n\t \0aZ9é中ไ😀\u0301\u200d",
    *("<p", "<script", "</script>", "<style>", "<!--", "-->", "&amp;", "&#10;", "&#xd800;", "http://", "www.", " a=b"),
    *("\\", "\\n", "\\ud83d", "\\xe2", "_x00", "0D_", "\xad", "\u2010", "Ã", "â€", "©", ".net", "u.s", "한"),
    *("\nM", "A1$" * 14, "x" * 41, "word", "sixteen_bytes_ok", "a b c d e f g h i j k "),
]


def noise(seed: int, n_documents: int) -> list[str | None]:
    draw = random.Random(seed)
    texts = ["".join(draw.choices(SCRAPS, k=draw.choice([0, 1, 2, 5, 30]))) for _ in range(n_documents)]
    return [None if draw.random() < 0.05 else text for text in texts]


if __name__ == "__main__":
    corpora = [noise(seed, 1 + seed % 5) for seed in range(400)] + [noise(0, 20_000), ["a"] * 99, ["a " * 400_000]]
    for texts in corpora:
        tokens = as_tokens(texts)
        templates = learn_templates(tokens)
        signatures = list(sign(tokens, np.arange(len(texts)), tokens.hashes(), templates))
        CopyIndex([signatures]).copies_among(signatures[0])
        tokens = remove_footers(remove_templates(tokens, templates.runs), learn_footers(tokens))
        tokens.hashes(), tokens.document_frequency(np.arange(len(texts)))
        columns = np.arange(len(tokens.words), dtype=np.int32)
        assert tokens.count(columns, len(columns), np.arange(len(texts))).sum() == len(tokens.ids)
