"""Settings that say where a job runs. None of them changes its result."""

from typing import Self

from pydantic import Field, model_validator

from anchorflow.options import Options


class ClusterOptions(Options):
    workers: int | None = Field(
        default=None, ge=1, description="Parallel tasks of the embedded run; all cores by default."
    )
    cluster: str | None = Field(
        default=None, description="A cluster file such as cluster.yaml, or a scheduler's address."
    )
    cluster_timeout: float = Field(
        default=300.0, gt=0, description="Seconds to wait for the scheduler, or while the cluster has no worker."
    )

    @model_validator(mode="after")
    def _one_place_to_run(self) -> Self:
        if self.workers is not None and self.cluster is not None:
            raise ValueError("give workers or cluster, not both: a cluster file sets its own number of workers")
        return self
