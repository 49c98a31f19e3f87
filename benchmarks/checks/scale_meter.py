"""For scale.py: one fit on local worker processes, with each stage's tasks, traffic and CPU time."""

import json
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import cloudpickle
import numpy as np
import psutil
from dask.task_spec import GraphNode
from dask.utils import key_split
from distributed import Client, LocalCluster, SchedulerPlugin

import anchorflow
from anchorflow.runtime import remote
from anchorflow.runtime.progress import stage_name

stages: dict[str, Counter] = defaultdict(Counter)
kinds: Counter = Counter()


class Timeline(SchedulerPlugin):
    """When each task ran, and the longest chain of tasks. A graph can start only when the one before it has ended."""

    def __init__(self, scheduler):
        self.scheduler, self.spans, self.chains = scheduler, [], {}
        self.before = self.longest = self.seconds = 0.0

    def update_graph(self, scheduler, **_):
        self.before, self.chains = self.longest, {}

    def transition(self, key, start, finish, *_, startstops=(), **__):
        for span in startstops if (start, finish) == ("processing", "memory") else ():
            if span["action"] == "compute":
                seconds, needs = span["stop"] - span["start"], self.scheduler.tasks[key].dependencies
                self.chains[key] = seconds + max([self.before, *(self.chains.get(need.key, 0) for need in needs)])
                self.longest, self.seconds = max(self.longest, self.chains[key]), self.seconds + seconds
                self.spans.append((span["start"], span["stop"]))

    def idle_share(self, start: float, stop: float) -> float:
        """The share of this time in which at most two tasks were running."""
        moments = np.linspace(start, stop, 2000)
        starts, stops = np.sort(np.reshape(self.spans, (-1, 2)), axis=0).T
        return float(np.mean(np.searchsorted(starts, moments) - np.searchsorted(stops, moments) <= 2))


class Metered(remote.Workers):
    def hold(self, graph, keys):
        started, before = time.perf_counter(), self._totals()
        stage = stages[stage_name() or "Outside stages"]
        entries = [entry for entry in graph.__dask_graph__().values() if isinstance(entry, GraphNode)]
        stage.update(graphs=1, tasks=len(entries), graph_bytes=len(cloudpickle.dumps(entries)))
        stage["largest_graph_tasks"] = max(stage["largest_graph_tasks"], len(entries))
        kinds.update(key_split(entry.key) for entry in entries)
        running = time.perf_counter()
        futures = super().hold(graph, keys)
        finished = time.perf_counter()
        stage.update(self._totals() - before)
        stage["metering_seconds"] += (running - started) + (time.perf_counter() - finished)
        return futures

    def get(self, graph, keys, **_):
        values = super().get(graph, keys)
        stages[stage_name() or "Outside stages"]["bytes_to_client"] += len(cloudpickle.dumps(values))
        return values

    def _totals(self) -> Counter:
        totals = Counter(scheduler_cpu_seconds=self.client.run_on_scheduler(time.thread_time))
        totals.update(task_seconds=self.timeline.seconds, chain_seconds=self.timeline.longest)
        for worker in self.client.run(worker_totals).values():
            totals.update(worker)
        return totals


def worker_totals(dask_worker) -> dict:
    return {
        "bytes_between_workers": dask_worker.transfer_outgoing_bytes_total,
        "worker_cpu_seconds": time.process_time(),
    }


def main() -> None:
    n_workers, memory, settings = json.loads(sys.argv[1])
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    cluster = LocalCluster(n_workers=n_workers, threads_per_worker=1, memory_limit=memory, protocol="tcp", **loopback)
    with cluster, Client(cluster) as client:
        first_workers = set(client.nthreads())
        # Asking every worker for its totals around each graph would itself leave the workers idle.
        if settings.pop("by_stage", True):
            remote.Workers = Metered
        Metered(client, timeout=120).prepare()
        Metered.timeline = timeline = Timeline(cluster.scheduler)
        cluster.scheduler.add_plugin(timeline)
        started, since = time.perf_counter(), time.time()
        summary = anchorflow.run_job("fit", **settings)
        figures = {
            "job_seconds": time.perf_counter() - started - sum(stage["metering_seconds"] for stage in stages.values()),
            "task_seconds": timeline.seconds,
            "longest_chain_seconds": timeline.longest,
            "at_most_two_busy": timeline.idle_share(since, time.time()),
            "workers_lost": len(first_workers - set(client.nthreads())),
            "pieces": len(list(Path(settings["out"]).rglob("*.parquet"))),
            "client_mb": psutil.Process().memory_info().rss / 1e6,
            "run_folder_mb": sum(file.stat().st_size for file in Path(settings["out"]).rglob("*")) / 1e6,
        }
    rounded = {name: {key: round(value, 3) for key, value in stage.items()} for name, stage in stages.items()}
    print(json.dumps({**summary.as_json(), **figures, "stages": rounded, "tasks_by_kind": kinds}))


if __name__ == "__main__":
    main()
