"""Killed clients, failed writes and racing jobs. Each must end in the unbroken run's result."""

import errno
import itertools
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from anchorflow.errors import RunError
from anchorflow.runs.guard import Guard
from anchorflow.runtime import storage
from tests.support.cli import invoke
from tests.support.nights import Lake
from tests.support.s3 import failure

JOBS = ["fit", "update", "transform"]

# Dies just before the first rename to a path that holds the given text.
DYING_CLIENT = """
import os, signal, sys
from anchorflow.cli.main import main

def die(event, arguments, place=sys.argv.pop()):
    if event == "os.rename" and place in str(arguments[1]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die)
main()
"""


def file_identities(folder, pattern):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob(pattern)}


@pytest.mark.parametrize(
    ("job", "place", "finished"),
    [
        ("fit", "/version.json", "*.arrow"),
        ("fit", "/documents/day=1/", "model.npz"),
        ("update", "/manifests/", "*.parquet"),
        ("transform", "/scored/day=1/", "*.parquet"),
    ],
)
def test_a_killed_client_changes_nothing_for_readers_and_its_work_is_reused(tmp_path, unbroken, job, place, finished):
    lake = Lake(str(tmp_path)).prepare(job)
    before = lake.published()
    command = [sys.executable, "-c", DYING_CLIENT, "run", lake.flow_file(tmp_path, job, workers=1), place]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert lake.published() == before
    kept = file_identities(tmp_path, finished)

    lake.do(job)
    assert lake.result(job) == unbroken[job]
    assert kept
    assert file_identities(tmp_path, finished).items() >= kept.items()
    assert not file_identities(tmp_path, f"*{storage.PARTIAL}")


def test_a_client_killed_as_its_commit_lands_on_s3_is_confirmed_by_the_retry(s3, unbroken, tmp_path):
    lake = Lake(s3.bucket()).prepare("fit")

    def kill_before_the_reply(request, serve):
        reply = serve()
        if request.method == "PUT" and "/manifests/" in request.path:
            client.kill()
        return reply

    with s3.hooked(kill_before_the_reply):
        client = subprocess.Popen([sys.executable, "-m", "anchorflow", "run", lake.flow_file(tmp_path, "fit")])
        assert client.wait() == -signal.SIGKILL
    assert "already holds this fit" in lake.do("fit").message
    assert lake.published() == unbroken["fit"]


@pytest.mark.parametrize("job", JOBS)
def test_the_disk_fills_half_way_through_each_write_in_turn(tmp_path, unbroken, monkeypatch, job):
    lake = Lake(str(tmp_path / "lake")).prepare(job)
    before, write_bytes = lake.published(), Path.write_bytes
    shutil.copytree(lake.root, tmp_path / "start")

    def filling(allowed):
        writes = itertools.count()

        def write(path, data):
            if next(writes) < allowed:
                return write_bytes(path, data)
            write_bytes(path, bytes(data)[: len(data) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")

        return write

    for allowed in itertools.count():
        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", filling(allowed))
            try:
                lake.do(job, workers=1)
            except (OSError, RunError) as error:
                assert "No space left" in str(error)  # noqa: PT017
            else:
                break
        assert lake.published() in (before, unbroken[job])
        lake.do(job)
        assert lake.result(job) == unbroken[job], f"after write {allowed} failed"
        for folder in lake.run, lake.scored:
            shutil.rmtree(folder, ignore_errors=True)
        if job != "fit":
            shutil.copytree(tmp_path / "start" / "run", lake.run)
    assert allowed > 5


def test_jobs_ride_out_an_s3_on_which_every_kind_of_request_fails_once(s3, unbroken):
    lake, failed = Lake(s3.bucket()).prepare("update"), set()

    def flaky(request, serve):
        """A write takes effect even when its reply is lost."""
        reply, kind = serve(), (request.method, request.full_path)
        if kind in failed:
            return reply
        failed.add(kind)
        return failure()

    for job in "transform", "update":
        with s3.hooked(flaky):
            lake.do(job)
        assert lake.result(job) == unbroken[job]
    assert {method for method, _ in failed} >= {"GET", "HEAD", "PUT", "DELETE"}


def test_an_s3_outage_is_one_line_and_status_1_and_never_a_skipped_shard(s3, unbroken, tmp_path):
    lake = Lake(s3.bucket()).prepare("fit")
    flow = lake.flow_file(tmp_path, "fit", skip_bad_shards=True)
    with s3.hooked(lambda request, serve: failure() if "/corpus/day=1/" in request.path else serve()):
        result = invoke("run", flow)
    assert result.exit_code == 1
    assert "Storage failed 5 times" in result.stderr
    assert lake.published() is None
    assert invoke("run", flow).exit_code == 0
    assert lake.published() == unbroken["fit"]


@pytest.mark.parametrize("job", ["fit", "update"])
@pytest.mark.parametrize("place", ["/version.json", "/manifests/"])
def test_of_two_jobs_that_race_on_s3_exactly_one_publishes(s3, unbroken, job, place):
    """The first job is held at a write while the second runs from start to end."""
    lake = Lake(s3.bucket()).prepare(job)
    is_held, may_go_on = threading.Event(), threading.Event()

    def hold_once(request, serve):
        if request.method == "PUT" and place in request.path and not is_held.is_set():
            is_held.set()
            may_go_on.wait(120)
        return serve()

    with s3.hooked(hold_once), ThreadPoolExecutor(1) as pool:
        slower = pool.submit(lake.do, job)
        try:
            assert is_held.wait(120)
            lake.do(job)
        finally:
            may_go_on.set()
        with pytest.raises(RunError, match="Another job"):
            slower.result()
    assert lake.published() == unbroken[job]
    assert len(storage.list_names(f"{lake.run}/manifests")) == unbroken[job]["version"]


@pytest.mark.parametrize("job", JOBS)
def test_a_second_job_on_a_local_folder_is_refused(tmp_path, job):
    lake = Lake(str(tmp_path)).prepare(job)
    with Guard(lake.scored if job == "transform" else lake.run).held():
        result = invoke("run", lake.flow_file(tmp_path, job))
    assert result.exit_code == 1
    assert "Another job is working in" in result.stderr
