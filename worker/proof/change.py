"""What a pushed commit changes. It is read from the gateway's git, which no code of the change can touch."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from worker.environment.inputs import read_tree
from worker.environment.recipe import Suite
from worker.environment.tree import Tree
from worker.proof.clean import Overlay
from worker.proof.runner_files import changed_runner_files, read_runner_setup
from worker.session import LeasedSession
from worker.testrun.files import is_test_file, is_test_module
from worker.workspace.recipe import fetch_files


@dataclass(frozen=True, kw_only=True)
class Change:
    base: str
    head: str
    before: dict[str, str]  # each file's blob, by its path
    after: dict[str, str]
    runner_files: set[str] = field(default_factory=set)

    @cached_property
    def paths(self) -> set[str]:
        return {path for path, _ in self.before.items() ^ self.after.items()}

    @property
    def tests(self) -> set[str]:
        return set(filter(is_test_file, self.paths)) - self.runner_files

    @property
    def edited_tests(self) -> set[str]:
        return self.tests & self.before.keys() & self.after.keys()

    def as_on_head(self, paths: set[str]) -> Overlay:
        return Overlay(self.head, copied=paths & self.after.keys(), deleted=paths - self.after.keys())

    def as_on_base(self, paths: set[str]) -> Overlay:
        return Overlay(self.base, copied=paths & self.before.keys(), deleted=paths - self.before.keys())


async def read_change(session: LeasedSession, commit: str) -> Change:
    ask = partial(session.runtime.gateway.ask, session.lease)
    base = await ask("/source/fork-point", commit)
    return Change(
        base=base, head=commit, before=await ask("/source/tree", base), after=await ask("/source/tree", commit)
    )


async def with_runner_files(session: LeasedSession, change: Change, suites: Sequence[Suite]) -> Change:
    reader = partial(read_runner_setup, suites=suites, changed=change.paths)
    before, _ = await read_tree(change.before, partial(fetch_files, session, change.before), reader)
    after, tree = await read_tree(change.after, partial(fetch_files, session, change.after), reader)
    too_many_to_read = change.paths & tree.unread.keys()
    return replace(change, runner_files=changed_runner_files(before, after) | too_many_to_read)


async def other_test_modules(session: LeasedSession, change: Change) -> set[str]:
    """Without these, a suite is cut to the changed tests. That works whatever the command and its runner."""
    reader = partial(modules_not_needed, changed=change.tests)
    others, _ = await read_tree(change.after, partial(fetch_files, session, change.after), reader)
    return others


def modules_not_needed(tree: Tree, changed: Collection[str]) -> set[str]:
    """One that is named in a file that stays may be imported by it. Go compiles a directory's tests together."""
    packages = {posixpath.dirname(path) for path in changed if path.endswith(".go")}
    others = {path for path in tree.paths if is_test_module(path) and posixpath.dirname(path) not in packages}
    staying = set(filter(is_test_module, changed))
    while staying:
        others -= staying
        words = {word for path in staying for word in re.findall(r"[\w-]+", tree.text(path))}
        staying = {path for path in others if posixpath.splitext(posixpath.basename(path))[0] in words}
    return others
