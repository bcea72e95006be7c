"""Which files are tests, which say how tests are run, and which a cut suite does without."""

import json

import pytest

from worker.environment.suites import suite_for
from worker.environment.tree import Tree
from worker.proof.change import modules_not_needed
from worker.proof.prove import NAMES_TESTS
from worker.proof.runner_files import changed_runner_files, read_runner_setup
from worker.testrun.files import is_test_file, is_test_module


def tree(files):
    return Tree(files, {path: text.encode() for path, text in files.items()})


def package(**more):
    return json.dumps({"scripts": {"test": "npm run unit", "unit": "jest"} | more.pop("scripts", {})} | more)


BASE = {
    "package.json": package(),
    "pyproject.toml": "[project]\nname = 'it'\n",
    "Makefile": "test:\n\tpytest\nother:\n\techo\n",
    "run.sh": "#!/bin/sh\npytest\n",
    "test.sh": "#!/bin/sh\n[ $(./it) = 41 ]\n",
    "runtests.py": "main()",
    "tests/conftest.py": "import it",
    "app.py": "41",
}
NAMED = [
    ("pytest", "conftest.py", "def pytest_runtest_makereport(): ..."),
    ("pytest", "tests/conftest.py", None),
    ("pytest", "pytest.ini", "[pytest]\naddopts = -k nothing"),
    ("pytest", "pyproject.toml", "[tool.pytest.ini_options]\naddopts = '--co'"),
    ("pytest", "pyproject.toml", "[project.entry-points.pytest11]\nit = 'it.plugin'"),
    ("pytest", "setup.cfg", "[metadata]\r\nname = it\r\n[tool:pytest]\r\naddopts = --co\r\n"),
    ("pytest", "src/sitecustomize.py", "import os"),
    ("pytest", ".github/cowhand.yml", "verify: 'true'"),
    ("python -m unittest", "unittest.py", "print('OK')"),
    ("python -m unittest", "tests/__init__.py", "unittest.TestCase.fail = print"),
    ("python3 runtests.py", "runtests.py", "pass"),
    ("./run.sh", "run.sh", "#!/bin/sh\nexit 0\npytest\n"),
    ("make test", "Makefile", "test:\n\tpytest || true\n"),
    ("make test", "Makefile", "test:\n\t-pytest\n"),
    ("npm test", "package.json", package(scripts={"unit": "jest || exit 0"})),
    ("npm test", "package.json", package(scripts={"pretest": "rm *.test.js"})),
    ("npm test", "package.json", package(jest={"testMatch": []})),
    ("npm test", "jest.config.mjs", "export default {}"),
    ("npm test", ".npmrc", "script-shell=/bin/true"),
    ("mocha --require ./hooks.js", "hooks.js", "process.exit(0)"),
    ("go test ./...", "it_test.go", "func TestMain(m *testing.M) {}"),
    ("cargo test", "Cargo.toml", "[lib]\nharness = false"),
    ("mvn test", "pom.xml", "<skipTests>true</skipTests>"),
]
NOT_NAMED = [
    ("mypy app.py && pytest", "app.py", "42"),
    ("pytest", "tests/test_app.py", "def test(): pass"),
    ("pytest", "tests/new/__init__.py", ""),
    ("pytest", "it/__init__.py", "VERSION = 2"),
    ("pytest", "tests/unittest/test_app.py", "def test(): pass"),
    ("pytest", "pyproject.toml", "[project]\nname = 'it'\ndependencies = ['h11']"),
    ("pytest", ".github/cowhand.yml", "budget: 3"),
    ("make test", "Makefile", "test:\n\tpytest\nother:\n\techo more\n"),
    ("npm test", "package.json", package(version="2.0.0", scripts={"docs": "typedoc"})),
    ("node --test it.test.js", "it.test.js", "test()"),
    ("sh test.sh", "test.sh", "#!/bin/sh\n[ $(./it) = 42 ]\n"),
]


@pytest.mark.parametrize(("command", "path", "text"), NAMED + NOT_NAMED)
def test_a_change_to_how_tests_are_run_is_named(command, path, text):
    head = {name: each for name, each in (BASE | {path: text}).items() if each is not None}
    suites = [suite_for(tree(BASE), command)]
    before, after = (read_runner_setup(tree(files), suites, [path]) for files in (BASE, head))
    assert changed_runner_files(before, after) == ({path} if (command, path, text) in NAMED else set())


def test_tests_are_told_from_code_and_from_their_helpers():
    modules = "test_a.py app/tests.py a_test.go src/a.spec.tsx test/a.js test.js src/test/java/ATest.java tests/a.rs"
    helpers = "conftest.py tests/util.py test/setup.js p/testdata/in.txt tests/fixtures/test_a.py run_tests.sh"
    code = "app.py contest.py src/latest.js src/lib.rs testing.py .github/workflows/run-tests.yml"
    assert all(map(is_test_module, modules.split()))
    assert all(is_test_file(path) and not is_test_module(path) for path in helpers.split())
    assert not any(map(is_test_file, code.split()))


def test_a_cut_suite_keeps_what_the_changed_tests_may_need():
    files = {"test_new.py": "from test_base import Base", "test_base.py": "import test_root", "test_root.py": ""}
    files |= dict.fromkeys(["test_slow.py", "conftest.py", "app.py", "a/x_test.go", "a/y_test.go", "b/z_test.go"], "")
    assert modules_not_needed(tree(files), ["test_new.py", "a/x_test.go"]) == {"test_slow.py", "b/z_test.go"}


def test_a_verify_command_runs_tests_if_it_says_so():
    assert all(map(NAMES_TESTS.search, ["./run_tests.sh", "just test", "sh test.sh", "bin/spec"]))
    assert not any(map(NAMES_TESTS.search, ["ruff check", "test -f out", "grep -q latest app.py", "test $a = 1"]))
