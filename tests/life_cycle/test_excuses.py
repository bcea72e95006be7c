"""Whether a request asks for a check to be mended. The phrasings and their answers are model-labelled."""

import time

import pytest

from bot.reconcile.excuses import was_asked_to_mend
from cowhand.templates import quoted
from tests.life_cycle.samples import job

ASKS = {
    "lint": [
        "Fix lint",
        "fix the lint job",
        "The lint job is failing on main.",
        "`lint` has been red since Tuesday",
        "**Lint** is broken",
        "Please get lint passing",
        "Make the lint check pass",
        "Fix the lint errors",
        "Fix mypy, lint and docs",
        "lint doesn’t pass any more",
        "Why does lint fail on main? Fix it.",
        "Lint is already failing on main, please fix it",
        "Lint is already red. Fix that too.",
        "Fix lint and leave the docs alone",
        "Fix lint, but skip the slow tests",
        "Fix lint, don't touch anything else",
        "lint is red. Don't ignore it.",
        "There are failures in lint",
        "The Quality workflow fails",
        "CI is red on main",
        "Fix CI",
        "Fix the failing check",
        "fix the failing checks please",
        "The checks are failing",
        "main is broken",
        "Get CI green",
        "CI should be green again",
        "GitHub Actions keeps failing",
        "Ignore lint for now.\nOn second thought, fix lint too.",
    ],
    "build": ["The build is broken", "Fix the build.", "The build fails on Windows", "Unbreak the build on main"],
    "test (3.12, ubuntu)": ["`test (3.12, ubuntu)` is red", "The test job fails on 3.12", "Fix the flaky test"],
    "tests": ["Make the tests pass", "Tests are failing on main", "Fix the failing tests", "Fix the tests"],
    "ci/circleci: e2e": ["ci/circleci: e2e is failing"],
    "C++": ["Fix the C++ job"],
}
DOES_NOT_ASK = {
    "lint": [
        "Add a --verbose flag",
        "Run lint before you push",
        "Fix the typo. Run lint afterwards.",
        "Add a lint rule for passwords",
        "Add a fixture to the lint job",
        "Fix eslint",
        "Fix the crash in lint.py",
        "Fix the bug in tools/lint",
        "The docs job is failing",
        "lint is red on main, ignore it",
        "Lint is failing. Ignore that.",
        "Lint is failing on main. That is unrelated.",
        "Fix the parser and ignore the lint job",
        "Fix the parser; the lint failure is unrelated",
        "lint is already red on main",
        "Don't worry about lint",
        "No need to fix lint",
        "Do not fix the lint job",
        "Fix lint.\nActually, leave lint alone.",
        "CI is red, but that is a known problem",
        "Make sure CI passes",
        "- [ ] All checks pass",
        "Keep CI green",
        "Don't break CI",
        "Ping me if CI fails",
        "CI should fail when coverage drops",
        "Fix the bounds checks in the parser",
        "The validator checks the address and fails",
        "The permission check fails for admins",
        "Fix the typo in .github/workflows/ci.yml",
        "Go on with what this thread asks of you, and try again whatever failed.",
        "It crashes:\n```\n$ make lint\nlint failed with 1 error\n```",
    ],
    "build": [
        "Build a page for failed payments",
        "Fix the build script's help text",
        "Login fails in the latest build",
    ],
    "test": ["Add a test for the failing login", "Write a failing test first", "Fix the crash and add a test"],
    "tests": ["Fix the crash, with tests", "Make sure the tests pass", "Uploads fail. Please add tests."],
    "docs": ["The docs say that it fails", "Fix the broken link in the docs"],
    "windows": ["Fix the crash on Windows", "Saving fails on Windows"],
}


def cases(table):
    return [(name, words) for name, phrasings in table.items() for words in phrasings]


def as_an_issue(words):
    thread = f"Issue #1, by ann (writer):\n> A title\n>\n{quoted(words)}"
    return f'{thread}\n\n<request from="ann" in="#1">\nResolve this issue.\n</request>'


def is_asked(name, *requests):
    return was_asked_to_mend(job(name, "failed", workflow="Quality"), requests)


@pytest.mark.parametrize(("name", "words"), cases(ASKS))
def test_it_is_the_task(name, words):
    assert is_asked(name, words)
    assert is_asked(name, as_an_issue(words))


@pytest.mark.parametrize(("name", "words"), cases(DOES_NOT_ASK))
def test_it_is_not_the_task(name, words):
    assert not is_asked(name, words)
    assert not is_asked(name, as_an_issue(words))


def test_a_later_request_decides_only_if_it_speaks_of_the_check():
    assert is_asked("lint", "Fix lint", "Rename the function too")
    assert not is_asked("lint", "Fix lint", "Never mind lint")
    assert is_asked("lint", "Ignore lint", "Fix lint after all")


def test_a_fence_that_a_comment_left_open_does_not_hide_the_request():
    assert is_asked("lint", 'Comment by eve (outsider):\n> ```\n> oops\n\n<request from="ann" in="#1">\nFix lint\n')


@pytest.mark.parametrize("piece", ["fix ", "fix a, ", "lint is ", "if ", "the ", "`", "fix" + "a" * 500 + " "])
def test_a_long_text_costs_no_more_than_its_length(piece):
    def seconds(length):
        started = time.process_time()
        is_asked("lint", piece * (length // len(piece)))
        return time.process_time() - started

    assert seconds(100_000) < 40 * seconds(10_000) + 0.05
