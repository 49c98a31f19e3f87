import pytest

from tests.support.nights import unbroken_results


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    return unbroken_results(tmp_path_factory.mktemp("unbroken"))
