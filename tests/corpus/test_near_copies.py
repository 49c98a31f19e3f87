import random

import numpy as np
import pytest

from anchorflow.runtime.tasks import compute
from tests.support.texts import count, dense, random_texts

WORDS = [f"word{number}x" for number in range(3000)]
TEXTS = random_texts(WORDS, 600, 80)
FORMS = random_texts(WORDS, 10, 60, seed=1)


def changed(texts, share=0.08):
    draw = random.Random(0)
    return [" ".join(draw.choice(WORDS) if draw.random() < share else word for word in text.split()) for text in texts]


def kept_texts(corpus, texts):
    starts = np.cumsum([0, *(piece.n_rows for piece in corpus.pieces)])
    return {texts[start + row] for start, rows in zip(starts, compute(corpus.rows()), strict=False) for row in rows}


@pytest.mark.parametrize("most_indexed", [10_000, 500])
def test_few_notices_are_learnt_from_however_the_corpus_is_cut(tmp_path, monkeypatch, most_indexed):
    monkeypatch.setattr("anchorflow.corpus.counted.MOST_INDEXED", most_indexed)
    monkeypatch.setattr("anchorflow.corpus.near_copies._ROWS_AT_ONCE", 150)
    texts = [*TEXTS, *changed(FORMS * 60)]
    shuffled = random.Random(0).sample(texts, len(texts))
    corpus = count(tmp_path, texts)
    kept = kept_texts(corpus, texts)
    assert kept == kept_texts(count(tmp_path, shuffled, pieces=7), shuffled)
    assert kept > set(TEXTS)
    assert len(FORMS) <= len(kept) - len(TEXTS) <= 2 * len(FORMS)
    assert corpus.n_documents == len(kept)
    n_learnt_copies = len(kept) - (len(texts) - corpus.n_near_copies - corpus.n_duplicates)
    assert 0 < n_learnt_copies < len(texts) / 100
    np.testing.assert_array_equal(corpus.document_frequency, (dense(corpus) > 0).sum(axis=0))


def test_one_of_a_pair_stays(tmp_path):
    texts = [*TEXTS, *changed(TEXTS[:200])]
    corpus = count(tmp_path, texts)
    kept = kept_texts(corpus, texts)
    assert all(text in kept or copy in kept for text, copy in zip(TEXTS, texts[len(TEXTS) :], strict=False))
    assert kept > set(TEXTS[200:])
    assert corpus.n_near_copies + corpus.n_duplicates >= 190
    assert count(tmp_path, texts, keep_duplicates=True).n_documents == len(texts)


def test_a_corpus_of_a_few_forms_is_learnt_from_whole(tmp_path):
    corpus = count(tmp_path, changed(FORMS * 20))
    assert corpus.n_documents + corpus.n_duplicates == 200


def test_documents_that_differ_only_in_numbers_are_near_copies(tmp_path):
    readings = [" ".join(f"{word} {row * 31 + at}" for at, word in enumerate(WORDS[:15])) for row in range(5)]
    assert count(tmp_path, [*TEXTS, *readings]).n_near_copies == 4


@pytest.mark.parametrize(
    "texts",
    [
        [f"{text} {' '.join(WORDS[-150:])}" for text in random_texts(WORDS, 300, 12)],
        [
            f"{text} {' '.join(WORDS[-90:-40])} {row} {' '.join(WORDS[-40:])}"
            for row, text in enumerate(random_texts(WORDS, 300, 12))
        ],
        [*TEXTS[:100], *(f"{text} {own}" for text, own in zip(TEXTS, random_texts(WORDS, 100, 80, 2), strict=False))],
        random_texts(WORDS[:25], 300, 600),
        [" ".join(sorted(text.split())) for text in random_texts(WORDS[:25], 300, 200)],
        [f"what is the balance of my {word} account" for word in WORDS[:100]],
    ],
    ids=["a long disclaimer", "one with a number", "replies that quote", "few words", "from counts", "short queries"],
)
def test_other_likeness_makes_no_near_copy(tmp_path, monkeypatch, texts):
    monkeypatch.setattr("anchorflow.corpus.counted._FEWEST_ORIGINALS", 0)
    corpus = count(tmp_path, texts)
    assert corpus.n_near_copies <= 0.01 * len(texts)
    assert not set(WORDS[-150:]) <= set(corpus.lexicon.words)


def test_a_long_repetitive_document_weighs_little_in_learning_and_keeps_its_counts(tmp_path):
    dump, book = " ".join(WORDS[40:50] * 2000), random_texts(WORDS, 1, 2000, seed=3)[0]
    texts = [*TEXTS[:100], book, dump]
    corpus = count(tmp_path, texts)
    whole = corpus.lexicon.count_texts(texts).toarray()
    np.testing.assert_array_equal(dense(corpus)[:-1], whole[:-1])
    assert (dense(corpus)[-1].sum(), whole[-1].sum()) == (80, 20_000)
    assert dense(count(tmp_path, texts, keep_duplicates=True))[-1].sum() == 20_000


def test_a_repetition_that_several_long_documents_share_is_learnt(tmp_path):
    def learnt_uses(dumps):
        corpus = count(tmp_path, [*TEXTS[:100], *(text + f" {WORDS[40]}" * 20_000 for text in dumps)])
        return dense(corpus)[-len(dumps) :].max(axis=1)

    assert learnt_uses(TEXTS[100:104]).max() < 1000
    assert learnt_uses(TEXTS[100:105]).min() >= 20_000
