from dataclasses import replace

import numpy as np

from anchorflow.report.content import page_content
from tests.support.reports import model_of, planted_scene


def test_only_spoilt_topics_are_flagged(tmp_path):
    scene = planted_scene(n_topics=10, n_words=1000, n_documents=1500)
    components = scene.model.components.copy()
    components[0] = components[1]
    components[3] = 1e-4
    components[3, scene.model.fitted.anchors] = 0.09
    components[2] = np.delete(components, 2, axis=0).mean(axis=0)
    mixes = scene.mixes.copy()
    mixes[:, 4] = 0
    model = model_of(replace(scene.model.fitted, table=components), scene.model.words, scene.model.topic_ids)
    aggregates, *_ = replace(scene, model=model, mixes=mixes).aggregated(tmp_path)
    flags = {topic["id"]: dict(topic["flags"]) for topic in page_content(model, aggregates, [])["topics"]}
    assert "topic 11" in flags[10]["duplicate"]
    assert "topic 10" in flags[11]["duplicate"]
    assert "general" in flags[12]
    assert "incoherent" in flags[13]
    assert list(flags[14]) == ["minor"]
    assert not any(flags[topic] for topic in range(15, 20))
