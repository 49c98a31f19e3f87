import pytest

from anchorflow.runtime import retries
from tests.support.nights import unbroken_results
from tests.support.s3 import s3_server


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    return unbroken_results(tmp_path_factory.mktemp("unbroken"))


@pytest.fixture(scope="module")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0, 0, 0, 0))
