"""Jobs whose files are all on S3, two at once."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import anchorflow
from anchorflow.corpus.counted import count_corpus
from anchorflow.errors import InputError, RunError
from anchorflow.runtime import storage
from tests.support.nights import FIRST_DAYS, ROWS_A_DAY, Lake


@pytest.fixture
def lake(s3):
    return Lake(s3.bucket()).prepare("transform")


def test_a_later_transform_takes_over_and_the_earlier_writes_nothing_more(s3, lake):
    """The first job is held just before it writes a part. Meanwhile a second scores with a newer model."""
    checks, is_held, may_go_on = itertools.count(), threading.Event(), threading.Event()

    def hold_once(request, serve):
        if request.method == "GET" and "/scored/.turn" in request.path and next(checks) == 1:
            is_held.set()
            may_go_on.wait(120)
        return serve()

    with s3.hooked(hold_once), ThreadPoolExecutor(1) as pool:
        earlier = pool.submit(lake.do, "transform", workers=1)
        try:
            assert is_held.wait(120)
            lake.do("update")
            lake.do("transform", rescore=True)
        finally:
            may_go_on.set()
        with pytest.raises(RunError, match="taken over"):
            earlier.result()
    assert [row["version"] for row in lake.scored_rows()] == [2] * (FIRST_DAYS + 1) * ROWS_A_DAY
    assert lake.do("transform").facts["scored"] == 0


@pytest.mark.parametrize(
    ("job", "earlier", "later"),
    [
        ("moments", {"max_words": 20, "overwrite": True}, {"max_words": 30, "overwrite": True}),
        ("sweep", {"topics": [2]}, {"topics": [3]}),
    ],
)
def test_a_later_export_or_sweep_takes_over_and_its_files_stand(lake, job, earlier, later):
    """The second job runs from start to end just before the first counts its corpus."""
    out, written, patch = f"{lake.root}/{job}", {}, pytest.MonkeyPatch()

    def files():
        return {path: storage.read_bytes(f"{out}/{path}") for path in storage.files_under(out)}

    def count_and_be_overtaken(*arguments):
        patch.undo()
        anchorflow.run_job(job, corpus=lake.corpus, out=out, **later)
        written.update(files())
        return count_corpus(*arguments)

    patch.setattr(f"anchorflow.jobs.{job}.count_corpus", count_and_be_overtaken)
    with pytest.raises(RunError, match="taken over"):
        anchorflow.run_job(job, corpus=lake.corpus, out=out, **earlier)
    assert written
    assert written.items() <= files().items()


def test_a_bucket_that_does_not_exist_is_bad_input(lake):
    with pytest.raises(InputError, match="Cannot write to"):
        lake.do("transform", out="s3://no-such-bucket/scored")
