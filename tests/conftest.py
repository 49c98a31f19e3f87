import os

import pytest
from hypothesis import HealthCheck, settings

from anchorflow.runtime import retries, transfers
from tests.support.s3 import s3_server

# No test may reach a real account or a metadata service.
os.environ.update(AWS_ACCESS_KEY_ID="testing", AWS_SECRET_ACCESS_KEY="testing", AWS_EC2_METADATA_DISABLED="true")
# The many processes that tests start would each compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power, and the suite writes tens of thousands of files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda file: None)
        yield


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0)


@pytest.fixture(autouse=True)
def no_copies_from_other_tests():
    transfers.end_job()


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    """In the test, iceberg://local is a SQLite catalog in its folder."""
    from tests.support.lakes import iceberg_settings, use_catalog

    use_catalog(monkeypatch, iceberg_settings(tmp_path))


@pytest.fixture(params=["Delta", "Iceberg"])
def lake_table(request, tmp_path, catalog):
    """Gives the table of a name, in each format."""
    from tests.support import lakes

    return lambda name: getattr(lakes, request.param)(tmp_path, name)
