"""Settings of the `report` job."""

from pydantic import Field

from anchorflow.jobs.settings.base import VersionSettings
from anchorflow.report.options import ReportOptions
from anchorflow.runtime.options import ClusterOptions


class ReportSettings(ClusterOptions, ReportOptions, VersionSettings):
    """Of the report's options, those that are not given stay as they were in the fit."""

    out: str | None = Field(None, description="The HTML file to write. By default, report.html in the run folder.")
