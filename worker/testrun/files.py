"""Tells a repository's tests from its code, by their paths."""

import re

from worker.environment.inputs import TEST_FILE

ALSO_TESTS = re.compile(
    r"""(^|/)( testdata | __snapshots__ | __mocks__ | [\w.]+\.Tests? )/
      | (^|/)( conftest\.py | tests?\.(py|[cm]?[jt]s|sh|rs) | test-[^/]+\.([cm]?[jt]s|sh) )$""",
    re.VERBOSE,
)


def is_test_file(path: str) -> bool:
    """A test, or a helper or data that lies with the tests."""
    if path.startswith(".github/"):
        return False
    return bool(TEST_FILE.search(path) or ALSO_TESTS.search(path))
