"""The base of every group of settings."""

from pydantic import BaseModel, ConfigDict


class Options(BaseModel):
    """Each field is at once a flag, a flow-file key and a keyword argument; its description is the help text.

    Modules that define options import nothing heavy, because `--help` loads them all.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
