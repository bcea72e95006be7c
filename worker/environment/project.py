"""A directory with a manifest, and the plan for installing what it needs."""

import posixpath
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class Plan:
    image: str = ""
    setup: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    agent_env: dict[str, str] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Project:
    directory: str  # "" at the root
    paths: Collection[str]
    contents: Mapping[str, bytes]
    has_images: bool = True
    plan: Plan = field(default_factory=Plan)

    @property
    def place(self) -> str:
        return f"{self.directory}/" if self.directory else "the root"

    def path_of(self, name: str) -> str:
        return posixpath.join(self.directory, name)

    def has(self, *names: str) -> bool:
        return any(self.path_of(name) in self.paths for name in names)

    def files(self) -> list[str]:
        prefix = self.path_of("")
        return [path.removeprefix(prefix) for path in self.paths if path.startswith(prefix)]

    def text(self, name: str) -> str:
        return self.contents.get(self.path_of(name), b"").decode("utf-8-sig", "replace")

    def pin(self, name: str) -> str:
        """The first word of a version file, here or else at the root."""
        text = self.text(name) or self.contents.get(name, b"").decode("utf-8-sig", "replace")
        return next((words[0] for line in text.splitlines() if (words := line.split("#")[0].split())), "")

    def manifest(self, name: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        if not self.has(name):
            return {}
        try:
            if isinstance(parsed := parse(self.text(name)), dict):
                return parsed
        except (ValueError, RecursionError):
            pass
        self.plan.notes.append(f"{self.path_of(name)} could not be read, so setup ignores what it says.")
        return {}

    def run(self, command: str) -> None:
        enter = f"cd {shlex.quote('./' + self.directory)} || exit; " if self.directory else ""
        self.plan.setup.append(enter + command)

    def hide_from_git(self, *names: str) -> None:
        """Keeps what an installer must write in the work tree out of the agent's commits."""
        if untracked := [name for name in names if not self.has(name)]:
            self.plan.setup.append(f"printf '\\n%s\\n' {shlex.join(untracked)} >> .git/info/exclude")


def lookup(manifest: Any, kind: type[T], *keys: str) -> T:
    """The value under the keys, or an empty one if it is missing or of another kind."""
    for key in keys:
        manifest = manifest.get(key) if isinstance(manifest, dict) else None
    return manifest if isinstance(manifest, kind) else kind()
