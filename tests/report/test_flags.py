from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from anchorflow.methods.topics import Topics
from anchorflow.report.content import page_content
from tests.support.reports import model_of, planted_scene


def content_of(scene, folder, components, **changed):
    model = model_of(replace(scene.model.fitted, table=components), scene.model.words, scene.model.topic_ids)
    aggregates, *_ = replace(scene, model=model, **changed).aggregated(folder)
    return {node["id"]: node for node in page_content(model, aggregates, [])["nodes"]}


def test_only_spoilt_topics_are_flagged(tmp_path):
    scene = planted_scene(n_topics=10, n_words=1000, n_documents=1500)
    components, anchors = scene.model.components.copy(), scene.model.fitted.anchors
    # A twin that differs by one very likely word, as the topics of two anchors of one subject do.
    components[0] = 0.8 * components[1] + 0.2 * (np.arange(1000) == anchors[0])
    components[3] = 1e-4
    components[3, anchors[::2]] = 0.18
    components[2] = np.delete(components, 2, axis=0).mean(axis=0)
    mixes, counts = scene.mixes.copy(), scene.counts.toarray()
    mixes[:, 4] = 0
    form = np.flatnonzero(mixes.argmax(axis=1) == 5)
    counts[form, 200:] = counts[form[0], 200:]
    nodes = content_of(scene, tmp_path, components, mixes=mixes, counts=csr_array(counts))
    flags = {topic: dict(node.get("flags", [])) for topic, node in nodes.items()}
    assert "topic 11" in flags[10]["duplicate"]
    assert "topic 10" in flags[11]["duplicate"]
    assert "general" in flags[12]
    assert "incoherent" in flags[13]
    assert list(flags[14]) == ["minor"]
    assert list(flags[15]) == ["template"]
    assert not any(flags[topic] for topic in range(16, 20))


def test_a_topic_of_short_queries_with_rival_phrasings_is_not_incoherent(tmp_path):
    scene = planted_scene(n_topics=2, n_words=20)
    # Each query holds one pair of words. The first topic has five whole pairs, and the second has ten odd halves.
    counts = csr_array(np.repeat(np.eye(10, dtype=np.float32)[np.arange(600) % 10], 2, axis=1))
    components = np.array([np.arange(20) < 10, np.arange(20) % 2 == 1], np.float32) / 10
    scene = replace(
        scene, model=replace(scene.model, fitted=Topics(components, np.ones(2), np.eye(2) / 2, np.arange(2)))
    )
    nodes = content_of(scene, tmp_path, components, counts=counts)
    assert ["incoherent" in dict(nodes[topic].get("flags", [])) for topic in (10, 11)] == [False, True]


def test_topics_that_occur_together_are_related(tmp_path):
    scene = planted_scene()
    nodes = content_of(scene, tmp_path, scene.model.components)
    expected = np.corrcoef(scene.mixes.T)
    for topic in range(6):
        related = nodes[10 + topic].get("related", [])
        assert {other - 10 for other, _ in related} == set(np.flatnonzero(expected[topic] >= 0.005)) - {topic}
