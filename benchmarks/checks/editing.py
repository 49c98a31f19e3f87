"""How well the levels of one fit agree with two columns of labels, and how little an edit disturbs the other topics.

python benchmarks/checks/editing.py CORPUS --topics 19,91, for a corpus with the columns `parent` and `label`.
"""

import argparse
from tempfile import TemporaryDirectory

import pandas as pd

import anchorflow
from anchorflow.model.metrics import nmi


def topics_by_id(run):
    return anchorflow.load(run).documents().to_pandas().set_index("id")["topic"]


def check_edits(run, labels, n_trials):
    """Each trial splits a topic that holds two labels, merges two siblings and drops a topic, and is rolled back."""
    tree, before = anchorflow.load(run).tree, topics_by_id(run)
    table = pd.crosstab(before.astype("Int32"), labels)
    second_label = table.apply(lambda row: row.nlargest(2).iloc[1], axis=1)
    for trial, split in enumerate(second_label.nlargest(n_trials).index.tolist()):
        merge = [topic for topic in tree.children(tree.levels[-2][trial]) if topic != split][:2]
        drop = [topic for topic in tree.topic_ids if topic not in (split, *merge)][3 * trial]
        added = anchorflow.run_job("edit", run=run, merge=merge, split=split, drop=drop).facts["added"]
        after = topics_by_id(run)
        anchorflow.run_job("rollback", run=run)
        others, pair = before.notna() & ~before.isin([*merge, split, drop]), table.loc[split].nlargest(2).index
        halves = pd.crosstab(labels[(before == split) & labels.isin(pair)], after[after.isin(added[1:])])
        halves = halves.reindex(columns=added[1:], fill_value=0).to_numpy()
        print(
            f"Others' rows kept: {(before == after)[others].mean():.2%}. "
            f"Dropped rows that went to another topic: {after[before == drop].notna().mean():.1%}. "
            f"Split of {' and '.join(pair)}: {max(halves.trace(), halves[::-1].trace()) / halves.sum():.0%} apart."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--topics", required=True)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--run", help="A run of that corpus, to use or to make.")
    given = parser.parse_args()
    columns = pd.read_parquet(given.corpus, columns=["id", "parent", "label"]).set_index("id")
    with TemporaryDirectory() as scratch:
        run = given.run or scratch
        tree = anchorflow.fit(given.corpus, given.topics, run).tree
        topics = topics_by_id(run)
        groups = topics.map({topic: tree.path(topic)[0] for topic in tree.topic_ids})
        for found, column in (groups, "parent"), (topics, "label"):
            print(f"NMI with {column}: {nmi(pd.crosstab(found, columns[column]).to_numpy()):.3f}")
        check_edits(run, columns["label"], given.trials)


if __name__ == "__main__":
    main()
