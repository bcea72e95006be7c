import pytest

from tests.services import remove_sandboxes
from tests.upgrade.first_release import FirstRelease


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return FirstRelease(tmp_path_factory.mktemp("first-release"))


@pytest.fixture(params=["sqlite", "postgresql"])
def new_home(request, tmp_path):
    """Makes the options for an empty home and database."""

    def options(name):
        is_sqlite = request.param == "sqlite"
        url = None if is_sqlite else request.getfixturevalue("postgres").new_database()
        return {"home": tmp_path / name, "database_url": url}

    yield options
    for home in tmp_path.iterdir():
        remove_sandboxes(home)  # those of a killed 0.1.0, if the test failed before the upgrade
