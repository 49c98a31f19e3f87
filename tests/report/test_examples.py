import numpy as np

from anchorflow.report.examples import MOST_PIECES, merge_shortlists, shortlist_block, worth_fetching


def shortlist(key, mixes, n_words=50):
    return shortlist_block(key, 0, mixes, mixes.argmax(axis=1), np.broadcast_to(n_words, len(mixes)))


def test_copies_count_once_and_a_very_short_document_does_not_win():
    mixes = np.array([[0.9, 0.1], [0.9, 0.1], [0.99, 0.01], [0.8, 0.2]], np.float32)
    assert shortlist("a", mixes, np.array([50, 50, 1, 50]))["row"].tolist() == [0, 3, 2]


def test_a_shuffled_corpus_needs_only_one_piece():
    rng = np.random.default_rng(0)
    merged = merge_shortlists([shortlist(f"p{n}", rng.dirichlet(np.full(10, 0.1), 500)) for n in range(40)])
    assert len(set(merged["piece"])) == MOST_PIECES
    assert len(set(worth_fetching(merged)["piece"])) == 1


def test_a_sorted_corpus_keeps_a_piece_for_every_topic():
    rng = np.random.default_rng(0)
    subjects = [0] * 50 + list(range(1, 10))
    lists = [shortlist(f"p{n}", rng.dirichlet(1 + 50 * np.eye(10)[topic], 20)) for n, topic in enumerate(subjects)]
    chosen = worth_fetching(merge_shortlists([merge_shortlists(lists[:30]), merge_shortlists(lists[30:])]))
    assert set(chosen["topic"]) == set(range(10))
    assert len(set(chosen["piece"])) == 10


def test_an_empty_list_stays_empty():
    assert len(worth_fetching(merge_shortlists([shortlist("a", np.empty((0, 3)))]))) == 0
