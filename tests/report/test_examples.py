from dataclasses import replace

import numpy as np
import pytest

from anchorflow.report import examples as module
from anchorflow.report.aggregates import aggregate_piece, merge_aggregates
from anchorflow.report.examples import Example, best_distinct, examples_json, read_examples
from anchorflow.report.page import quoted_examples
from tests.support.reports import planted_scene


@pytest.fixture(scope="module")
def scene():
    return planted_scene()


@pytest.fixture
def read_pieces(monkeypatch):
    keys, pick_rows = [], module.pick_rows
    monkeypatch.setattr(module, "pick_rows", lambda piece, *rest: keys.append(piece.key) or pick_rows(piece, *rest))
    return keys


def test_examples_quote_the_right_rows_and_never_a_weak_one(scene, tmp_path):
    marked = replace(scene, weak=np.arange(600) % 2 == 0)
    examples = quoted_examples(scene.model, *marked.aggregated(tmp_path, slice_rows=70))
    assert np.bincount([example.topic - 10 for example in examples], minlength=6).min() >= 2
    for example in examples:
        row = int(example.document)
        text = scene.table["text"][row].as_py()
        assert row % 2 == 1
        assert text.startswith(example.excerpt.removesuffix("…"))
        assert all(passage.strip("…") in text for passage in example.passages)
        assert example.weight == pytest.approx(scene.mixes[row, example.topic - 10], abs=1e-3)
    assert any(example.passages for example in examples)


def test_near_copies_and_excerpts_without_the_topics_words_give_way():
    texts = ["1 2 3 4 5 6", "Order 1 has been shipped to you.", "Order 2 has been shipped to you.", "Cancel my order!"]
    chosen = best_distinct([Example(0, str(row), 1, text) for row, text in enumerate(texts)], ["order"], 2)
    assert [example.document for example in chosen] == ["1", "3"]


def test_in_a_corpus_sorted_by_subject_every_topic_has_examples(tmp_path):
    scene = planted_scene(n_topics=40, n_words=1000, n_documents=800)
    order = np.argsort(scene.mixes.argmax(axis=1))
    by_subject = replace(scene, table=scene.table.take(order), counts=scene.counts[order], mixes=scene.mixes[order])
    examples = quoted_examples(scene.model, *by_subject.aggregated(tmp_path, n_pieces=40))
    assert {example.topic for example in examples} == set(range(10, 50))


def test_a_shuffled_corpus_is_read_only_in_part(tmp_path):
    aggregates, *_ = planted_scene(n_documents=6000).aggregated(tmp_path, n_pieces=30)
    assert len(set(aggregates.shortlist["piece"])) <= 2


def test_examples_come_from_every_era_though_early_rows_score_best(scene, tmp_path):
    fading = replace(scene, mixes=scene.mixes * np.linspace(1, 0.6, 600, dtype=np.float32)[:, None])
    dated = fading.with_columns(date=1800 + np.arange(600) // 3)
    examples = quoted_examples(scene.model, *dated.aggregated(tmp_path, n_pieces=6, time_column="date"))
    for topic in range(10, 16):
        years = [int(example.day[:4]) for example in examples if example.topic == topic][:4]
        assert min(years) < 1900
        assert max(years) > 1930


def test_a_night_reads_only_new_pieces_and_a_removed_piece_leaves_no_excerpt(scene, tmp_path, read_pieces):
    _, pieces, context = scene.aggregated(tmp_path, n_pieces=3)
    rows = [slice(start, start + 200) for start in (0, 200, 400)]
    parts = [
        aggregate_piece(piece, [(scene.counts[each], scene.mixes[each])], context)
        for piece, each in zip(pieces, rows, strict=True)
    ]
    before = quoted_examples(scene.model, parts[0], pieces, context)
    total = merge_aggregates(parts)
    read_pieces.clear()
    after = quoted_examples(scene.model, total, pieces, context, examples_json(before))
    assert pieces[0].key not in read_pieces
    assert all(scene.table["text"][int(each.document)].as_py().startswith(each.excerpt[:-1]) for each in after)

    gone = after[0].piece
    remaining = merge_aggregates([part for part, piece in zip(parts, pieces, strict=True) if piece.key != gone])
    last = quoted_examples(scene.model, remaining, pieces, context, examples_json(after))
    assert {each.topic for each in last} == set(range(10, 16))
    assert not {each.excerpt for each in last} & {each.excerpt for each in after if each.piece == gone}


def test_excerpts_and_ids_are_masked_in_new_and_in_old_runs(scene, tmp_path):
    texts = [f"Call 020 7946 0958. {text}" for text in scene.table["text"].to_pylist()]
    private = scene.with_columns(text=texts, id=[f"user{row}@example.org" for row in range(600)])
    new = quoted_examples(scene.model, *private.aggregated(tmp_path))
    old = read_examples(b'[{"topic": 1, "document": "a@b.org", "weight": 1, "excerpt": "Call 020 7946 0958."}]')
    assert {(each.document, each.excerpt[:14]) for each in new + old} == {("[e-mail]", "Call [number].")}
