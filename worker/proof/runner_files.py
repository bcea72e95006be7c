"""Finds where a change alters how tests are run, since that can make any test pass. Nothing here runs anything."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from worker.environment.recipe import Suite
from worker.environment.scripts import follow
from worker.environment.shell import Command
from worker.environment.tree import Tree, join, lookup
from worker.testrun.files import is_test_file, is_test_module

WHOLE_FILES = re.compile(
    r"""(^|/)(
      conftest\.py | \.?pytest\.(ini|toml) | tox\.(ini|toml) | noxfile\.py | (site|user)customize\.py
    | (jest|vitest)\.(config|setup|workspace)\.\w+ | setupTests\.\w+ | \.mocharc\.\w+ | mocha\.opts | bunfig\.toml
    | node_modules/.+ | \.cargo/config(\.toml)? | nextest\.toml | \.mvn/\w+\.config | junit-platform\.properties
    | phpunit(\.dist)?\.xml(\.dist)? | \.rspec | (spec|test)_helper\.rb
    )$""",
    re.VERBOSE,
)
# In these, only the lines that match bear on tests.
LINES = {
    r"Makefile": r"SHELL|\.IGNORE|MAKEFLAGS|\bexit 0|^\t[@ ]*-",
    r"\.npmrc": r"script|node.options",
    r"Cargo\.toml": r"^\s*(harness|test|doctest|autotests)\s*=",
    r"pom\.xml": r"(?i)surefire|skip|testFailureIgnore|maven\.test|<(in|ex)clude>",
    r".+\.gradle(\.kts)?": r"ignoreFailures|enabled|onlyIf|(in|ex)clude(Tests\w*|Tags)?\b",
    r"Rakefile|CMakeLists\.txt": r"(?i)TestTask|RakeTask|WILL_FAIL|DISABLED|_REGULAR_EXPRESSION",
    r"vite\.config\.\w+": r"\btest\s*:|setupFiles|exclude|passWithNoTests",
    r".+_test\.go": r"func TestMain\(|\bm\.Run\(|os\.Exit\(",
}
HOLDS_COMMANDS = re.compile(r"(^|/)(Makefile|package\.json|composer\.json|pyproject\.toml|hatch\.toml)$")
PYTHON_RUNNERS = re.compile(r"(unittest|_?pytest|pluggy)(\.py$|/)")  # a file of that name is imported in its place
INTERPRETERS = ("bash", "sh", "node", "ruby", "perl", "php")
LOADING_OPTIONS = ("--require", "-r", "--import", "--config", "-c")


@dataclass(frozen=True)
class RunnerSetup:
    commands: list[str]  # all that the test commands lead to
    parts: dict[str, object]  # by path: what a changed file says about running tests


def read_runner_setup(tree: Tree, suites: Sequence[Suite], changed: Collection[str]) -> RunnerSetup:
    commands: list[str] = []
    scripts: set[str] = set()
    for suite in suites:
        followed = follow(tree, suite.command)
        named = {path for command in followed for path in _files_run_by(command)}
        # With no runner, `sh test.sh` is the test itself.
        tests = set() if suite.runner else set(filter(is_test_module, named))
        scripts |= named - tests
        commands += [] if tests else [command.text for command in followed]
    directories = {suite.directory for suite in suites}
    parts = {}
    for path in sorted(changed):
        hides_a_runner = any(PYTHON_RUNNERS.match(posixpath.relpath(path, each or ".")) for each in directories)
        is_run = path in scripts or hides_a_runner
        parts[path] = tree.text(path).strip() if is_run else _part_of(tree, path, commands)
    return RunnerSetup(commands, parts)


def changed_runner_files(before: RunnerSetup, after: RunnerSetup) -> set[str]:
    paths = {path for path, part in after.parts.items() if (part or None) != (before.parts[path] or None)}
    if before.commands != after.commands:
        paths |= set(filter(HOLDS_COMMANDS.search, after.parts))
    return paths


def _files_run_by(command: Command) -> Iterator[str]:
    words = [command.words[0], *command.values_of(*LOADING_OPTIONS)]
    if command.program in INTERPRETERS and "--test" not in command.words:
        words += [word for word in command.words[1:] if not word.startswith("-")][:1]
    return (join(command.directory, word) for word in words)


def _part_of(tree: Tree, path: str, commands: list[str]) -> object:
    name = posixpath.basename(path)
    if WHOLE_FILES.search(path) or (name == "__init__.py" and is_test_file(path)):
        return tree.text(path).strip()
    if name == "package.json":
        scripts = [prefix + word for word in " ".join(commands).split() for prefix in ("", "pre", "post")]
        manifest = tree.json(path)
        return _only(manifest, "jest", "mocha", "ava") | _only(lookup(manifest, dict, "scripts"), *scripts)
    if name == "pyproject.toml":
        plugins = lookup(tree.toml(path), dict, "project", "entry-points")
        return _only(lookup(tree.toml(path), dict, "tool"), "pytest", "tox") | _only(plugins, "pytest11")
    if name == "setup.cfg":
        return re.findall(r"^\[tool:pytest\].*(?:\n(?!\[).*)*", tree.text(path).strip(), re.MULTILINE)
    if re.fullmatch(r"\.github/cowhand\.ya?ml", path):
        return _only(tree.yaml(path), "test", "verify", "proof")
    pattern = next((lines for names, lines in LINES.items() if re.fullmatch(names, name)), None)
    return [line for line in tree.text(path).splitlines() if re.search(pattern, line)] if pattern else None


def _only(table: dict[str, object], *keys: str) -> dict[str, object]:
    return {key: table[key] for key in keys if key in table}
