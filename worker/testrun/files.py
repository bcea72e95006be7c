"""Tells a repository's tests from its code, by their paths."""

import re

from worker.environment.inputs import TEST_FILE

ALSO_TESTS = re.compile(
    r"""(^|/)( testdata | __snapshots__ | __mocks__ | [\w.]+\.Tests? )/
      | (^|/)( conftest\.py | tests?\.(py|[cm]?[jt]s|sh|rs) | test-[^/]+\.([cm]?[jt]s|sh) )$""",
    re.VERBOSE,
)
MODULE = re.compile(
    r"""(^|/)tests?([_-][^/]*)?\.(py|rb|sh|[cm]?[jt]s)$ | [._-](test|spec)\.(py|rb|go|[cm]?[jt]sx?)$
      | \wTests?\.(java|kt|php|cs)$ | (^|/)(tests?|__tests__)/[^/]+\.([cm]?[jt]sx?|rs)$""",
    re.VERBOSE,
)
HELPER = re.compile(r"(^|/)(test[_-])?(setup|helpers?|common|support)\.\w+$|(^|/)(testdata|fixtures)/")


def is_test_file(path: str) -> bool:
    """A test, or a helper or data that lies with the tests."""
    if path.startswith(".github/"):
        return False
    return bool(TEST_FILE.search(path) or ALSO_TESTS.search(path))


def is_test_module(path: str) -> bool:
    """A file that a runner would pick up by its name, and that others seldom need."""
    return is_test_file(path) and MODULE.search(path) is not None and not HELPER.search(path)
