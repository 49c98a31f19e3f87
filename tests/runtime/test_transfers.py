import threading
import time

import pytest

from anchorflow.runtime import transfers
from anchorflow.runtime.transfers import Copies, TaskPool, at_once, waiting


def test_waiting_tasks_lend_their_core_and_working_ones_do_not():
    together, working, most = threading.Barrier(8), [], []

    def wait_and_work():
        with waiting():
            together.wait(timeout=30)
        working.append(1)
        time.sleep(0.01)
        most.append(len(working))
        working.pop()

    with TaskPool(2) as pool:
        for future in [pool.submit(wait_and_work) for _ in range(8)]:
            future.result()
    assert max(most) <= 2


def test_a_task_that_waits_with_a_lock_gets_to_release_it(monkeypatch):
    monkeypatch.setattr(transfers, "_SECONDS_TO_RESUME", 0.01)
    lock = threading.Lock()

    def wait():
        assert lock.acquire(timeout=30)
        with waiting():
            time.sleep(0.02)
        lock.release()

    with TaskPool(1) as pool:
        for future in [pool.submit(wait) for _ in range(3)]:
            future.result()


def test_nothing_is_still_running_when_a_failure_is_raised():
    begun, ended = threading.Event(), []

    def call(fails):
        if fails:
            begun.wait(30)
            raise KeyError
        begun.set()
        time.sleep(0.1)
        ended.append(True)

    with pytest.raises(KeyError):
        at_once(call, [True, False])
    assert ended


def test_calls_within_calls_do_not_starve_the_pool():
    count = 2 * transfers.IN_FLIGHT
    assert at_once(lambda number: sum(at_once(abs, [-number, -1])), range(count)) == list(range(1, count + 1))


def test_threads_that_ask_together_read_once():
    copies, reads = Copies(), []
    assert at_once(lambda _: copies.fetch("a", lambda: reads.append(time.sleep(0.05)) or b"a"), range(8)) == [b"a"] * 8
    assert len(reads) == 1


def test_when_full_it_keeps_what_it_has_and_still_answers(monkeypatch):
    monkeypatch.setattr(transfers, "MOST_COPIED_BYTES", 10)
    copies = Copies()
    assert [copies.fetch(data, lambda data=data: data) for data in (b"123456", b"abcdef")] == [b"123456", b"abcdef"]
    assert (copies.get(b"123456", slice(2, 4)), copies.get(b"abcdef")) == (b"34", None)
    copies.clear()
    assert copies.get(b"123456") is None
