import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import sparse

from anchorflow.errors import InputError
from anchorflow.moments.export import open_moments
from anchorflow.runtime import memory
from tests.support.cli import invoke, summary_of
from tests.support.corpora import write_texts
from tests.support.moments import count_matrix, enumerated

WORDS = ["apple", "birch", "cedar", "dune", "elm", "fern", "gorse", "heath", "unseen"]
_generator = np.random.default_rng(0)
DOCUMENTS = [_generator.integers(0, 8, length).tolist() for length in _generator.integers(0, 8, 30)] * 2


@pytest.fixture
def command(tmp_path):
    """The command line for a corpus in which every document occurs twice, and some are empty."""
    texts = [" ".join(WORDS[word] for word in document) for document in DOCUMENTS]
    (tmp_path / "words.txt").write_text("\n".join(WORDS))
    corpus = write_texts(tmp_path / "corpus", texts, shards=3)
    return ["moments", corpus, "--vocabulary", tmp_path / "words.txt", "--out", tmp_path / "out"]


def dense(folder, value=None):
    array, words = open_moments(folder, value)
    assert words == WORDS
    computed = array.compute()
    assert isinstance(computed, sparse.COO)
    assert array.numblocks[0] > 1
    assert computed.dtype == array.dtype
    return computed.todense()


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("weighting", ["presence", "counts"])
def test_counts_and_probabilities_equal_enumeration(command, order, weighting):
    command, out = [*command, "--order", order, "--weighting", weighting], command[-1]
    summary = summary_of(*command)
    assert np.array_equal(dense(out), enumerated(DOCUMENTS, len(WORDS), order, weighting))
    assert summary["entries"] == len(pq.read_table(out / "entries"))
    summary_of(*command, "--probabilities", "--overwrite")
    np.testing.assert_allclose(dense(out), enumerated(DOCUMENTS, len(WORDS), order, weighting, by_length=True), 1e-5)


def test_the_files_of_an_export(command):
    summary_of(*command, "--order", 3, "--min-count", 4)
    out = command[-1]
    assert {path.name for path in out.glob("[!.]*")} == {"entries", "moments.json", "vocabulary.parquet"}
    entries = pq.read_table(out / "entries").to_pydict()
    expected = enumerated(DOCUMENTS, len(WORDS), 3, "presence")
    assert list(zip(*entries.values(), strict=True)) == [
        (i, j, k, expected[i, j, k]) for i, j, k in np.argwhere(expected >= 4) if i < j < k
    ]
    holding = np.count_nonzero(count_matrix(DOCUMENTS, len(WORDS)), axis=0).tolist()
    vocabulary = {"index": list(range(len(WORDS))), "word": WORDS, "documents": holding}
    assert pq.read_table(out / "vocabulary.parquet").to_pydict() == vocabulary
    assert json.loads((out / "moments.json").read_text())["n_documents"] == len(DOCUMENTS)


@pytest.mark.parametrize("weighting", ["presence", "counts"])
def test_pmi_follows_its_definition(command, weighting):
    summary_of(*command, "--pmi", "--min-count", 8, "--weighting", weighting)
    counts = enumerated(DOCUMENTS, len(WORDS), 2, weighting)
    if weighting == "presence":
        present = count_matrix(DOCUMENTS, len(WORDS)) > 0
        joint, single = counts / len(present), present.mean(axis=0)
    else:
        joint, single = counts / counts.sum(), counts.sum(axis=1) / counts.sum()
    kept = counts >= 8
    pmi = np.log(joint[kept] / np.outer(single, single)[kept])
    assert pmi.min() < 0 < pmi.max()
    for value, expected in {"pmi": pmi, "ppmi": pmi.clip(0), "npmi": pmi / -np.log(joint[kept])}.items():
        found = dense(command[-1], value)
        np.testing.assert_allclose(found[kept], expected, atol=1e-12)
        assert not found[~kept].any()


def test_a_pair_in_every_document_has_a_normalized_pmi_of_one(command):
    write_texts(command[1], ["apple birch"] * 3, shards=3)
    summary_of(*command, "--pmi")
    assert pq.read_table(command[-1] / "entries")["npmi"].to_pylist() == [1, 1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--order", 4], "order"),
        (["--order", 3, "--pmi"], "pmi is for pairs"),
        (["--probabilities", "--min-count", 2], "apply to counts"),
        ([], "already holds an export"),
        (["--overwrite", "--text-column", "body"], "body"),
        (["--overwrite", "--order", 3], "9 x 9 x 9 words needs about"),
    ],
)
def test_a_refused_job_leaves_the_earlier_export_whole(command, flags, message, monkeypatch):
    summary_of(*command)
    before = dense(command[-1])
    monkeypatch.setattr(memory, "machine_bytes", lambda: 100)
    result = invoke(*command, *flags)
    assert result.exit_code == 2
    assert message in result.stderr
    assert np.array_equal(dense(command[-1]), before)
    assert len(list(command[-1].glob("[!.]*"))) == 3


def test_a_job_that_failed_while_writing_can_be_run_again(command, monkeypatch):
    def refuse(*arguments, **named):
        raise InputError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr("anchorflow.jobs.moments.write_entries", refuse)
        assert invoke(*command).exit_code == 2
    with pytest.raises(InputError, match="not a finished export"):
        open_moments(command[-1])
    summary_of(*command)
    with pytest.raises(InputError, match=r"no value 'pmi'\. Choose from: count"):
        open_moments(command[-1], "pmi")


def test_a_folder_of_other_files_is_left_alone(command):
    (command[-1] / "entries").mkdir(parents=True)
    result = invoke(*command, "--overwrite")
    assert result.exit_code == 2
    assert "holds entries" in result.stderr


def test_a_count_too_large_to_be_exact_is_refused(command):
    command = [*command, "--weighting", "counts", "--order", 3]
    write_texts(command[1], ["apple " * 200_000, "apple birch cedar", "birch"], shards=3)
    summary_of(*command)
    assert pq.read_table(command[5] / "entries")["count"].to_pylist() == [200_000 * 199_999 * 199_998, 1]
    write_texts(command[1], ["apple " * 2_200_000, "apple birch cedar", "birch"], shards=3)
    result = invoke(*command, "--overwrite")
    assert result.exit_code == 2
    assert "A triple of words occurs about 1.1e+19 times" in result.stderr
