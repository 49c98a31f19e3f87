"""Settings of `demo`."""

from pydantic import Field

from anchorflow.jobs.settings.base import JobSettings
from anchorflow.runtime.options import ClusterOptions


class DemoSettings(JobSettings, ClusterOptions):
    out: str = Field("anchorflow-demo", description="The folder for the demo's corpus and run. Its run is replaced.")
    topics: int = Field(20, ge=1, description="The number of topics.")
