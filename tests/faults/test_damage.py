"""Whichever file of a run is damaged, the next job is right, or it names the file and a fix that works."""

import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.errors import InputError
from tests.support.runs import add_shard, daily_corpus

KINDS = [
    "anchorflow.json",
    "report.html",
    "prevalence.parquet",
    "level-prevalence.parquet",
    "cache/shown",
    "cache/tokens/*",
    "manifests/00000002.json",
    *(
        f"versions/00000002-*/{name}"
        for name in (
            *("version.json", "model.npz", "words.json", "lexicon.bin", "origins.npz", "parts.json", "digest.bin"),
            *(
                "examples.json",
                "report.html",
                "prevalence.parquet",
                "level-prevalence.parquet",
                "digests/*",
                "index/*",
                "documents/*/*",
            ),
        )
    ),
]


def night(run):
    """An update, and all that users then read."""
    anchorflow.run_job("update", run=run)
    model = anchorflow.load(run)
    rows = model.documents().sort_by("id").drop_columns("version").to_pylist()
    prevalence = pq.read_table(run / "prevalence.parquet").to_pandas().select_dtypes("number").round(4)
    return rows, model.words, model.components.tolist(), prevalence.to_dict(), (run / "report.html").exists()


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A refitted run whose corpus has since gained a shard and lost one, and what the next night should give."""
    root = tmp_path_factory.mktemp("damage")
    corpus, run = daily_corpus(root / "corpus", days=4), root / "run"
    anchorflow.fit(corpus, 4, run, by="day")
    add_shard(corpus, 4)
    anchorflow.run_job("update", run=run, refit=True)
    add_shard(corpus, 5)
    shutil.rmtree(corpus / "day=4")
    return run, night(shutil.copytree(run, root / "expected"))


def test_every_kind_of_file_is_tried(sound):
    tried = {path for kind in KINDS for path in sound[0].glob(kind)}
    stored = {path for path in sound[0].rglob("[!.]*") if path.is_file() and "/00000001" not in str(path)}
    assert tried == stored


@pytest.mark.parametrize("how", ["delete", "truncate", "flip"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_next_job_is_right_or_gives_a_fix_that_works(sound, tmp_path, kind, how):
    run, random = shutil.copytree(sound[0], tmp_path / "run"), np.random.default_rng(list(f"{kind}{how}".encode()))
    path = min(run.glob(kind))
    data = bytearray(path.read_bytes())
    at = random.integers(len(data))
    data[at] ^= 1 << random.integers(8)
    path.unlink() if how == "delete" else path.write_bytes(data[:at] if how == "truncate" else data)
    try:
        assert night(run) == sound[1]
    except InputError as error:
        message = str(error)
    else:
        return
    assert path.name in message
    assert "\n" not in message
    job, flag, version = re.search(r"`anchorflow (\w+)(?: --(\w+) ?(\d*))?`", message).groups()
    anchorflow.run_job(job, run=run, **{flag: version or True} if flag else {})
    if version:
        assert len(night(run)[0]) == len(sound[1][0])
    else:
        assert night(run) == sound[1]
