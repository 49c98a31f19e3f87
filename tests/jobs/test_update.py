import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.errors import InputError
from anchorflow.jobs import pipeline
from anchorflow.model import updating
from anchorflow.runtime import storage
from anchorflow.synthetic import plant
from tests.support.cli import invoke, summary_of
from tests.support.runs import (
    PLANTED,
    SHARD_ROWS,
    add_shard,
    daily_corpus,
    fit_daily,
    ids_of_planted,
    rows_in,
    snapshot,
)

OTHER = plant(60, 2, seed=5)
NEW_THEME = replace(OTHER, components=OTHER.components[[0, 0]], words=[f"new{word}" for word in OTHER.words])


@pytest.fixture
def fitted(tmp_path):
    return fit_daily(tmp_path)


def update(run, **settings):
    return anchorflow.run_job("update", run=run, **settings).facts


def row_versions(run):
    return anchorflow.load(run).documents().sort_by("id")["version"].to_pylist()[::SHARD_ROWS]


def fresh_rows(run, corpus, out):
    anchorflow.run_job("transform", run=run, corpus=corpus, out=out)
    return rows_in(out).select(["id", "topic", "weights", "status"])


def own_rows(run):
    return anchorflow.load(run).documents().sort_by("id").select(["id", "topic", "weights", "status"])


def test_a_plain_update_holds_the_topics_and_opens_only_new_shards(fitted, tmp_path, monkeypatch):
    corpus, run = fitted
    first = anchorflow.load(run)
    summary_of("name", run, 2, "Weather")
    before = snapshot(run)
    assert not update(run, grow=True, rescore=True)["published"]
    assert not update(run, refit=True)["published"]
    assert snapshot(run) == before

    add_shard(corpus, 5)
    assert update(run, dry_run=True)["documents_to_read"] == SHARD_ROWS
    opened, read_buffer = [], storage.read_buffer
    with monkeypatch.context() as patch:
        patch.setattr(storage, "read_buffer", lambda url, **more: opened.append(url) or read_buffer(url, **more))
        facts = update(run, grow=True)
    assert len({url for url in opened if "/tokens/" in url}) == 1
    model = anchorflow.load(run)
    assert (model.version, model.names, model.words) == (2, {2: "Weather"}, first.words)
    np.testing.assert_array_equal(model.components, first.components)
    assert (facts["shards_added"], facts["added"], facts["retired"], facts["themes"]) == (1, [], [], [])
    assert [topic["drift"] for topic in model.topics()] == [0] * 4
    assert row_versions(run) == [1] * 5 + [2]
    assert own_rows(run).to_pylist() == fresh_rows(run, corpus, tmp_path / "out").to_pylist()

    update(run, rescore=True)
    assert row_versions(run) == [3] * 6


def test_a_refit_keeps_ids_and_scores_every_row_again(fitted):
    corpus, run = fitted
    ids = ids_of_planted(anchorflow.load(run))
    add_shard(corpus, 5, rows=1200)
    assert update(run)["refit_advised"]
    facts = update(run, refit=True)
    assert (facts["added"], facts["retired"], facts["refit_advised"]) == ([], [], False)
    model = anchorflow.load(run)
    assert ids_of_planted(model) == ids
    assert all(0 < topic["drift"] < 0.15 for topic in model.topics())
    assert set(model.documents()["version"].to_pylist()) == {3}
    assert not update(run, refit=True)["published"]
    with pytest.raises(InputError, match="choose one"):
        update(run, refit=True, grow=True)


def test_small_steps_add_up_until_the_id_is_retired(fitted):
    corpus, run = fitted
    first = anchorflow.load(run)
    moving, drifts = ids_of_planted(first)[0], []
    for night, part in enumerate(np.linspace(0.1, 0.7, 7)):
        components = PLANTED.components.copy()
        components[0] = (1 - part) * components[0] + part * np.roll(components[0], 7)
        shutil.rmtree(corpus)
        add_shard(corpus, 10 + night, replace(PLANTED, components=components), rows=1000)
        before, facts = anchorflow.load(run), update(run, refit=True, force=True)
        if moving in facts["retired"]:
            break
        drifts.append(facts["drift"][str(moving)])
        assert drifts[-1] == pytest.approx(hellinger(first, anchorflow.load(run), moving, moving), abs=0.01)
    assert len(drifts) > 1
    assert facts["retired"] == [moving]
    # The last step alone was too small to retire anything.
    assert hellinger(before, anchorflow.load(run), moving, facts["successors"][str(moving)]) < 0.25


def hellinger(first, second, first_id, second_id):
    one, other = (
        dict(zip(model.words, model.components[model.record.topic_ids.index(topic_id)], strict=True))
        for model, topic_id in ((first, first_id), (second, second_id))
    )
    return np.sqrt(1 - sum(np.sqrt(chance * other.get(word, 0)) for word, chance in one.items()))


def test_correcting_one_row_changes_no_other(fitted):
    corpus, run = fitted
    before, path = own_rows(run).to_pylist(), corpus / "day=0/part.parquet"
    table = pq.read_table(path, partitioning=None)
    texts = table["text"].to_pylist()
    pq.write_table(table.set_column(table.column_names.index("text"), "text", [[texts[9], *texts[1:]]]), path)
    update(run)
    after = own_rows(run).to_pylist()
    assert after[1:] == before[1:]
    assert after[0]["weights"] == before[9]["weights"] != before[0]["weights"]


def test_a_row_that_is_delivered_again_counts_once(tmp_path):
    corpus, run = daily_corpus(tmp_path / "corpus"), tmp_path / "run"
    again = pq.read_table(corpus / "day=0/part.parquet", partitioning=None)[:50]
    pq.write_table(again, corpus / "day=1/again.parquet")
    anchorflow.fit(corpus, 4, run, by="day")

    def counted():
        table = pq.read_table(run / "prevalence.parquet").filter(pc.field("topic") == 0)
        return dict(zip(table["group"].to_pylist(), pc.add(table["documents"], table["weak"]).to_pylist(), strict=True))

    assert counted() == dict.fromkeys("01234", SHARD_ROWS)
    pq.write_table(pa.concat_tables([again, again]), add_shard(corpus, 5).with_name("again.parquet"))
    assert update(run)["redelivered"] == 150
    assert counted() == dict.fromkeys("012345", SHARD_ROWS)

    shutil.rmtree(corpus / "day=0")
    assert update(run)["redelivered"] == 100
    assert counted() == dict.fromkeys("2345", SHARD_ROWS) | {"1": SHARD_ROWS + 50}


def test_changed_and_removed_shards_leave_no_row_lost_or_doubled(fitted, tmp_path):
    corpus, run = fitted
    grown = [pq.read_table(path, partitioning=None) for path in (corpus / "day=1/part.parquet", add_shard(tmp_path, 8))]
    pq.write_table(pa.concat_tables(grown), corpus / "day=1/part.parquet")
    shutil.rmtree(corpus / "day=3")
    facts = update(run)
    assert (facts["shards_added"], facts["shards_changed"], facts["shards_removed"]) == (0, 1, 1)
    assert anchorflow.load(run).documents().sort_by("id")["id"] == rows_in(corpus)["id"]


def test_a_new_theme_is_reported_and_grow_gives_it_an_id_that_is_never_reused(fitted):
    corpus, run = fitted
    ids = ids_of_planted(anchorflow.load(run))
    add_shard(corpus, 5, NEW_THEME, rows=100)
    facts = update(run)
    assert facts["unseen_share"] > 0.03
    (theme,) = facts["themes"]
    assert all(word.startswith("new") for word in theme["words"])
    assert theme["share"] == pytest.approx(100 / 1100, abs=0.01)
    assert (facts["added"], facts["retired"]) == ([], [])

    held = anchorflow.load(run).components
    # The groups have the ids 4 and 5.
    assert update(run, grow=True)["added"] == [6]
    model = anchorflow.load(run)
    np.testing.assert_array_equal(model.components[:4, : held.shape[1]], held)
    assert set(model.documents()["version"].to_pylist()) == {3}
    assert model.record.topic_ids == [0, 1, 2, 3, 6]
    assert set(model.documents().sort_by("id")["topic"].to_pylist()[-100:]) == {6}
    assert model.transform([PLANTED.words[word] for word in PLANTED.anchors[:, 0]]).argmax(axis=1).tolist() == ids

    summary_of("rollback", run, "--version", 1)
    assert update(run, grow=True)["added"] == [7]


def test_a_large_theme_takes_over_no_topic_on_later_nights_either(fitted):
    corpus, run = fitted
    first = anchorflow.load(run)
    add_shard(corpus, 5, NEW_THEME, rows=300)
    update(run)
    add_shard(corpus, 6)
    facts = update(run)
    assert (facts["retired"], len(facts["themes"])) == ([], 1)
    anchors = [PLANTED.words[word] for word in PLANTED.anchors[:, 0]]
    assert anchorflow.load(run).transform(anchors).argmax(axis=1).tolist() == ids_of_planted(first)
    assert update(run, grow=True)["added"] == [6]


def test_a_topic_whose_documents_are_gone_is_retired_with_its_name(fitted):
    corpus, run = fitted
    lost = ids_of_planted(anchorflow.load(run))[0]
    summary_of("name", run, lost, "Gone")
    shutil.rmtree(corpus)
    others = replace(PLANTED, components=PLANTED.components[1:], alpha=PLANTED.alpha[1:])
    add_shard(corpus, 1, others, rows=600)
    add_shard(corpus, 2, NEW_THEME)
    facts = update(run, force=True, refit=True)
    assert (facts["retired"], facts["added"], facts["topics"]) == ([lost], [6], 4)
    assert {topic["name"] for topic in summary_of("topics", run)} == {None}


def test_a_theme_in_other_words_keeps_its_name_or_stays_dropped_under_a_new_id(fitted):
    corpus, run = fitted
    named, dropped = ids_of_planted(anchorflow.load(run))[:2]
    summary_of("name", run, named, "Weather")
    summary_of("edit", run, "--drop", dropped)
    rare = np.kron(np.eye(4, 2), np.full(50, 0.3 / 50))
    components = np.hstack([PLANTED.components * (1 - rare.sum(axis=1, keepdims=True)), rare])
    words = [*PLANTED.words, *(f"new{word}" for word in PLANTED.words[:100])]
    shutil.rmtree(corpus)
    add_shard(corpus, 1, replace(PLANTED, components=components, words=words), rows=1000)
    heirs, model = update(run, force=True, refit=True)["heirs"], anchorflow.load(run)
    assert [(each["id"], each["name"]) for each in model.topics() if each["name"]] == [(heirs[str(named)], "Weather")]
    assert list(model.record.dropped) == [heirs[str(dropped)]]


def test_vanished_documents_need_force_but_compacted_ones_do_not(fitted):
    corpus, run = fitted
    compacted = rows_in(corpus).drop_columns("day")
    shutil.rmtree(corpus)
    corpus.mkdir()
    pq.write_table(compacted, corpus / "all.parquet")
    assert update(run)["version"] == 2

    pq.write_table(compacted.slice(300), corpus / "all.parquet")
    add_shard(corpus, 7, rows=400)
    with pytest.raises(InputError, match=r"30% of the 1,000 documents.*--force"):
        update(run)
    assert anchorflow.load(run).version == 2
    assert update(run, force=True)["documents"] == 1100


def test_a_collapse_of_fit_needs_force(fitted):
    corpus, run = fitted
    noise = replace(PLANTED, components=np.full_like(PLANTED.components, 1 / len(PLANTED.words)))
    add_shard(corpus, 9, noise, rows=3000)
    with pytest.raises(InputError, match="collapsed"):
        update(run)
    assert anchorflow.load(run).version == 1
    assert update(run, force=True)["version"] == 2


def test_old_versions_serve_until_retention_removes_them_and_their_cache(fitted):
    corpus, run = fitted
    first = summary_of("topics", run)
    n_cached = len(list(run.glob("cache/tokens/*")))
    add_shard(corpus, 4, seed=20)
    update(run, retain=2)
    assert summary_of("topics", run, "--version", 1) == first
    summary_of("rollback", run)
    assert summary_of("topics", run) == first
    assert "nothing to go back to" in invoke("rollback", run).stderr

    update(run)
    listed = [(row["version"], row["current"], row["parent"]) for row in summary_of("versions", run)]
    assert listed == [(1, False, None), (3, True, 1)]
    update(run, retain=1)
    assert "It keeps: 3." in invoke("topics", run, "--version", 1).stderr
    assert row_versions(run) == [1, 1, 1, 1, 3]
    assert len(list(run.glob("cache/tokens/*"))) == n_cached
    assert len(list(run.glob("versions/*/model.npz"))) == 1
    assert len(list(run.glob("versions/*/documents/*/*.parquet"))) == 5


def test_an_interrupted_update_resumes_and_the_cache_can_be_deleted(fitted, monkeypatch):
    corpus, run = fitted
    shutil.rmtree(run / "cache")
    add_shard(corpus, 5)

    def fail(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "prune", fail)
        with pytest.raises(KeyboardInterrupt):
            update(run)
    assert row_versions(run) == [1] * 5
    monkeypatch.setattr(updating, "find_themes", fail)
    update(run)
    assert row_versions(run) == [1] * 5 + [2]


def test_a_run_of_data_in_memory_needs_its_corpus_again(fitted, tmp_path):
    texts = rows_in(fitted[0])["text"].to_pylist()
    anchorflow.fit(texts[:800], 4, tmp_path / "memory")
    with pytest.raises(InputError, match="in memory"):
        update(tmp_path / "memory")
    assert update(tmp_path / "memory", corpus=texts)["documents"] == 1000
