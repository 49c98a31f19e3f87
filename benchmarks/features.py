"""Each feature as a job to time, beside its fastest peer or a stated baseline."""

import shutil
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow.parquet as pq

import anchorflow
from benchmarks import peers
from benchmarks.checks.noisy_or_recovery import write_records
from benchmarks.corpora import Corpus, cut
from benchmarks.interfaces import python
from tests.support.networks import plant_network

MOMENT_WORDS = 10_000
SYMPTOMS, CAUSES = 200, 20


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@dataclass
class Bench:
    """One corpus, with what several features share. Each shared thing is made once, when first needed."""

    corpus: Corpus
    scratch: Path

    def new_path(self) -> Path:
        return self.scratch / uuid.uuid4().hex

    def fit_settings(self, **more: object) -> dict:
        given = {"corpus": self.corpus.folder, "topics": self.corpus.topics, "out": self.new_path()}
        return {**given, "max_words": self.corpus.max_words, **more}

    @cached_property
    def run(self) -> Path:
        settings = self.fit_settings()
        python("fit", settings)
        return settings["out"]

    @cached_property
    def model(self) -> anchorflow.Model:
        return anchorflow.load(self.run)

    @cached_property
    def counted(self):
        """The peers' count matrix, and the time to read and count it."""
        words, started = self.model.words, time.perf_counter()
        return peers.count(self.corpus.folder, words), time.perf_counter() - started

    def peer_seconds(self, work: Callable[..., object]) -> float:
        counts, counting = self.counted
        return counting + seconds(lambda: work(counts))

    @cached_property
    def sampler_seconds(self) -> float:
        return self.peer_seconds(
            lambda counts: next(peers.topica_fits(peers.as_documents(counts), self.corpus.topics, [200], seed=0))
        )

    def own_seconds(self, **more: object) -> float:
        return seconds(lambda: python("fit", self.fit_settings(**more)))

    @cached_property
    def fit_seconds(self) -> float:
        assert self.run.exists()
        return self.own_seconds()

    @cached_property
    def records(self) -> Path:
        """As many planted noisy-OR records as the corpus has documents, and enough to learn from."""
        n_records = pq.read_table(self.corpus.folder, columns=["id"]).num_rows
        return write_records(plant_network(SYMPTOMS, CAUSES), max(n_records, 20_000), self.new_path())

    def outdated_run(self) -> Path:
        """A run of a copy of the corpus, to which the last shard came after the fit."""
        folder = shutil.copytree(self.corpus.folder, self.new_path(), copy_function=shutil.copyfile)
        folder.chmod(0o755)
        late = max(folder.iterdir())
        aside = late.rename(self.new_path())
        settings = self.fit_settings(corpus=folder)
        python("fit", settings)
        aside.rename(late)
        return settings["out"]

    @property
    def sweep_sizes(self) -> list[int]:
        return [max(2, round(self.corpus.topics * factor)) for factor in (0.4, 0.6, 0.8, 1, 1.2)]


@dataclass(frozen=True)
class Feature:
    job: str
    settings: Callable[[Bench], dict]
    peer: str
    peer_seconds: Callable[[Bench], float]


def _method(name: str) -> Feature:
    return Feature(
        "fit",
        lambda bench: bench.fit_settings(method=name),
        "topica, 200 sweeps",
        lambda bench: bench.sampler_seconds,
    )


def _beside_a_fit(job: str, settings: Callable[[Bench], dict]) -> Feature:
    return Feature(job, settings, "baseline: a fit in Python", lambda bench: bench.fit_seconds)


def _layout(n_files: int, ending: str) -> Feature:
    def settings(bench: Bench) -> dict:
        return bench.fit_settings(corpus=cut(pq.read_table(bench.corpus.folder), n_files, bench.new_path(), ending))

    return _beside_a_fit("fit", settings)


def _peer_moments(bench: Bench) -> float:
    def export(counts):
        peers.write_cooccurrence(counts[:, counts.getnnz(axis=0).argsort()[-MOMENT_WORDS:]], bench.new_path())

    return bench.peer_seconds(export)


def _peer_transform(bench: Bench) -> float:
    word_counts = bench.model.components * bench.model.shares[:, None] * bench.counted[0].sum() + 0.01
    return bench.peer_seconds(
        lambda counts: peers.write_mixes(peers.scikit_learn_mixes(word_counts, counts), bench.new_path())
    )


def _peer_causes(bench: Bench) -> float:
    def factorize():
        symptoms = pq.read_table(bench.records)["text"].to_pylist()
        peers.scikit_learn_nmf(peers.CountVectorizer(analyzer=list).fit_transform(symptoms), CAUSES)

    assert bench.records.exists()
    return seconds(factorize)


FEATURES = {
    "moments": Feature(
        "moments",
        lambda bench: {"corpus": bench.corpus.folder, "out": bench.new_path(), "max_words": MOMENT_WORDS},
        "CountVectorizer and SciPy's X.T @ X",
        _peer_moments,
    ),
    "anchors": _method("anchors"),
    "tensor": _method("tensor"),
    "jennrich": _method("jennrich"),
    "nmf": Feature(
        "fit",
        lambda bench: bench.fit_settings(method="nmf"),
        "scikit-learn's NMF on tf-idf",
        lambda bench: bench.peer_seconds(lambda counts: peers.scikit_learn_nmf(counts, bench.corpus.topics)),
    ),
    "noisy-or": Feature(
        "noisy-or",
        lambda bench: {"records": bench.records, "causes": CAUSES, "out": bench.new_path()},
        "baseline: scikit-learn's NMF of the records",
        _peer_causes,
    ),
    "transform": Feature(
        "transform",
        # As a glob the corpus is not the run's own, so it is read and tokenized, as the peer's is.
        lambda bench: {"run": bench.run, "corpus": f"{bench.corpus.folder}/**", "out": bench.new_path()},
        "scikit-learn's LDA transform",
        _peer_transform,
    ),
    "find": Feature(
        "find",
        lambda bench: {"run": bench.run, "like": "0"},
        "CountVectorizer and tf-idf cosine",
        lambda bench: bench.peer_seconds(lambda counts: peers.nearest_by_tfidf(counts, 0)),
    ),
    "sweep": Feature(
        "sweep",
        lambda bench: bench.fit_settings(topics=",".join(map(str, bench.sweep_sizes))),
        "baseline: five fits in Python",
        lambda bench: sum(bench.own_seconds(topics=size) for size in bench.sweep_sizes),
    ),
    "update": _beside_a_fit("update", lambda bench: {"run": bench.outdated_run()}),
    "edit": _beside_a_fit("edit", lambda bench: {"run": shutil.copytree(bench.run, bench.new_path()), "split": 0}),
    "evaluate": _beside_a_fit("evaluate", lambda bench: {"run": bench.run}),
    "select": _beside_a_fit("select", lambda bench: {"run": bench.run, "rows": 100, "out": bench.new_path()}),
    "report": _beside_a_fit("report", lambda bench: {"run": bench.run, "out": bench.new_path().with_suffix(".html")}),
    "one-file": _layout(1, "parquet"),
    "1000-files": _layout(1000, "parquet"),
    "csv": _layout(100, "csv"),
}
