import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import anchorflow
from anchorflow.errors import InputError
from tests.support.runs import PLANTED

ROWS = 4000


def write(corpus, shard, filler, n_filled, seed=None):
    """Of every ten rows, the first `n_filled` hold the same filler."""
    words = np.array(PLANTED.words)[np.random.default_rng(seed or shard).integers(0, 100, (ROWS, 6))]
    texts = [filler if row % 10 < n_filled else " ".join(each) for row, each in enumerate(words.tolist())]
    corpus.mkdir(exist_ok=True)
    pq.write_table(pa.table({"id": np.arange(ROWS) + shard * ROWS, "text": texts}), corpus / f"{shard}.parquet")


@pytest.mark.parametrize(("filler", "n_filled"), [("[deleted]", 3), (None, 1), ("n/a", 9)])
def test_a_text_that_many_rows_share_neither_hides_a_loss_nor_feigns_one(tmp_path, filler, n_filled):
    corpus, run = tmp_path / "corpus", tmp_path / "run"
    for shard in range(4):
        write(corpus, shard, filler, n_filled)
    anchorflow.fit(corpus, 2, run)
    for shard in range(4):
        write(corpus, shard, filler, n_filled)
    assert anchorflow.run_job("update", run=run).facts["shards_changed"] == 4

    for shard in range(1, 4):
        (corpus / f"{shard}.parquet").unlink()
    with pytest.raises(InputError, match="75% of the 16,000 documents"):
        anchorflow.run_job("update", run=run)


def test_new_rows_do_not_make_up_for_lost_ones(tmp_path):
    corpus, run = tmp_path / "corpus", tmp_path / "run"
    write(corpus, 0, "[deleted]", 3)
    anchorflow.fit(corpus, 2, run)
    write(corpus, 0, "[deleted]", 3, seed=9)
    with pytest.raises(InputError, match=r"(6[7-9]|7[0-3])% of the 4,000 documents"):
        anchorflow.run_job("update", run=run)
