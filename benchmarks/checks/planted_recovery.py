"""How well the pure third-moment estimate recovers planted LDA models that have no anchor words."""

import json

import numpy as np

from anchorflow.methods.options import MethodOptions
from anchorflow.methods.tensor import jennrich_topics, tensor_topics
from anchorflow.moments.factored import FactoredMoments
from anchorflow.synthetic import plant
from tests.support.corpora import match_topics
from tests.support.moments import in_blocks

N_WORDS, N_TOPICS, LENGTH, SEEDS = 500, 10, 50, 3


def worst_errors(concentration: float, n_documents: int) -> dict[str, float]:
    cosines, alpha_errors = [], []
    for seed in range(SEEDS):
        model = plant(N_WORDS, N_TOPICS, anchors=0, concentration=concentration, seed=seed)
        moments = FactoredMoments(in_blocks(model.counts(n_documents, LENGTH, seed)[0]), "counts")
        for method in (tensor_topics, jennrich_topics):
            topics = method(moments, N_TOPICS, MethodOptions(refine=0, seed=seed))
            order, matched = match_topics(topics.components, model.components)
            cosines.append(matched.min())
            alpha_errors.append(np.abs(topics.alpha[order] / model.alpha - 1).max())
    return {"cosine": round(min(cosines), 4), "alpha_error": round(max(alpha_errors), 3)}


if __name__ == "__main__":
    for concentration in (0.2, 1.0, 5.0):
        for n_documents in (10_000, 100_000):
            row = {"concentration": concentration, "documents": n_documents}
            print(json.dumps(row | worst_errors(concentration, n_documents)), flush=True)
