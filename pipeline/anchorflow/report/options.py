"""Settings of the report and of topic prevalence."""

from typing import Literal

from pydantic import Field

from anchorflow.options import Options

Period = Literal["auto", "day", "week", "month", "quarter", "year", "decade", "century"]


class ReportOptions(Options):
    time_column: str | None = Field(None, description="Column of dates, timestamps or years: adds topics over time.")
    date_format: str | None = Field(
        None, description="How the time column writes dates, such as %d/%m/%Y. By default it is found from the values."
    )
    period: Period = Field("auto", description="The step of time. auto takes the finest that gives at most 120.")
    by: str | None = Field(None, description="Column that puts documents in groups: adds topics by group.")
    title: str | None = Field(None, description="The heading of the report. By default, the name of the corpus.")
    excerpts: bool = Field(True, description="Quote a few documents for each topic in the report.")

    @property
    def has_prevalence(self) -> bool:
        return bool(self.time_column or self.by)
