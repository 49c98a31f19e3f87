"""A corpus that grows overnight, the jobs that a scheduler runs on it, and what they leave for readers."""

import json
from dataclasses import dataclass

import pyarrow.parquet as pq

import anchorflow
from anchorflow.runtime import storage
from anchorflow.synthetic import plant

N_TOPICS = 4
ROWS_A_DAY = 300
FIRST_DAYS = 3
PLANTED = plant(200, N_TOPICS)


@dataclass(frozen=True)
class Lake:
    """Each day is a Hive partition, and so a piece of its own."""

    root: str

    @property
    def corpus(self) -> str:
        return f"{self.root}/corpus"

    @property
    def run(self) -> str:
        return f"{self.root}/run"

    @property
    def scored(self) -> str:
        return f"{self.root}/scored"

    def add_days(self, *days: int) -> "Lake":
        for day in days:
            PLANTED.write(f"{self.corpus}/day={day}", ROWS_A_DAY, 40, seed=day, first_id=day * ROWS_A_DAY)
        return self

    def settings(self, job: str) -> dict:
        return {
            "fit": {"corpus": self.corpus, "out": self.run, "topics": N_TOPICS},
            "update": {"run": self.run, "rescore": True},
            "transform": {"run": self.run, "corpus": self.corpus, "out": self.scored},
        }[job]

    def do(self, job: str, **more):
        return anchorflow.run_job(job, **self.settings(job) | more)

    def flow_file(self, folder, job: str, **more) -> str:
        path = folder / f"{job}.yaml"
        path.write_text(json.dumps({"job": job, **self.settings(job), **more}))
        return str(path)

    def prepare(self, job: str, **more) -> "Lake":
        """Do all that comes before a job."""
        self.add_days(*range(FIRST_DAYS))
        if job != "fit":
            self.do("fit", **more)
            self.add_days(FIRST_DAYS)
        return self

    def published(self) -> dict | None:
        """The current model and its rows, bit for bit."""
        try:
            model = anchorflow.load(self.run)
        except anchorflow.InputError as error:
            if "no model yet" in str(error) or "no run in" in str(error):
                return None
            raise
        arrays = {name: array.tobytes() for name, array in vars(model.fitted).items()}
        ids = model.topic_ids.tolist()
        return {"version": model.version, "ids": ids, "words": model.words, "rows": _rows(model.documents()), **arrays}

    def scored_rows(self) -> list[dict]:
        """What a reader of the output folder sees."""
        store, path = storage.filesystem(self.scored)
        return _rows(pq.read_table(path, filesystem=store))

    def result(self, job: str):
        return self.scored_rows() if job == "transform" else self.published()


def unbroken_results(folder) -> dict:
    """What each job leaves when it runs in one thread and nothing goes wrong."""
    results = {}
    for job, n_days in ("fit", FIRST_DAYS), ("update", FIRST_DAYS + 1), ("transform", FIRST_DAYS + 1):
        lake = Lake(str(folder / job)).prepare(job, workers=1)
        lake.do(job, workers=1)
        results[job] = lake.result(job)
        rows = results[job] if job == "transform" else results[job]["rows"]
        assert [row["id"] for row in rows] == list(range(n_days * ROWS_A_DAY))
    return results


def _rows(table) -> list[dict]:
    return table.sort_by("id").to_pylist()
