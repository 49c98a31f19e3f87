"""Fit 70% of a labelled corpus without one label. Look for themes in the rest, alone and with that label's documents.

python benchmarks/checks/new_themes.py CORPUS TOPICS LABEL
"""

import json
import sys

import numpy as np
import pyarrow.parquet as pq
from scipy.sparse import vstack

import anchorflow
from anchorflow.estimators.matrices import as_sharded
from anchorflow.methods.sample import MatrixDocuments
from anchorflow.methods.themes import find_themes
from anchorflow.model.updating import in_vocabulary


def measure(corpus, n_topics, label):
    table = pq.read_table(corpus, columns=["text", "label"]).to_pandas().drop_duplicates("text")
    known, novel = (table.text[chosen].tolist() for chosen in (table.label != label, table.label == label))
    cut = len(known) * 7 // 10
    model, lexicon = anchorflow.fit(known[:cut], n_topics), anchorflow.fit(known + novel, 1, refine=0).lexicon
    topics = in_vocabulary(model.fitted, model.words, lexicon.words)
    ordinary, theme = lexicon.count_texts(known[cut:]), lexicon.count_texts(novel[:100])
    batches = {
        "100 ordinary": ordinary[:100],
        "500 ordinary": ordinary[:500],
        "all ordinary": ordinary,
        "the label alone": theme,
        "with 300 ordinary": vstack([theme, ordinary[:300]]),
        "with 900 ordinary": vstack([theme, ordinary[:900]]),
    }
    for name, batch in batches.items():
        themes = find_themes(MatrixDocuments(as_sharded(batch)), topics)
        words = [[lexicon.words[word] for word in np.argsort(-found.component)[:5]] for found in themes]
        print(json.dumps({"label": label, "batch": name, "documents": batch.shape[0], "themes": words}), flush=True)


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2]), sys.argv[3])
