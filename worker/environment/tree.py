"""A commit's files, as the readers see them."""

import json
import posixpath
import tomllib
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import yaml

T = TypeVar("T")
LONGEST_YAML = 100_000  # The parser is slow.


class Tree:
    """Which files matter depends on what others say, so a file whose contents were not given counts as empty,
    and is added to `unread`. The caller fetches those, and reads the tree again."""

    def __init__(self, paths: Collection[str], contents: Mapping[str, bytes]) -> None:
        self.paths = paths
        self.contents = contents
        self.unread: dict[str, None] = {}  # in the order of asking
        self.malformed: set[str] = set()

    def text(self, path: str) -> str:
        if path in self.paths and path not in self.contents:
            self.unread[path] = None
        return self.contents.get(path, b"").decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\0", "")

    def json(self, path: str) -> dict[str, Any]:
        return self.parse(path, json.loads)

    def toml(self, path: str) -> dict[str, Any]:
        return self.parse(path, tomllib.loads)

    def yaml(self, path: str) -> dict[str, Any]:
        return self.parse(path, _load_yaml)

    def parse(self, path: str, parser: Callable[[str], Any]) -> dict[str, Any]:
        if not (text := self.text(path)).strip():
            return {}
        if (parsed := _parse(parser, text)) is None:
            self.malformed.add(path)
        return parsed or {}

    def under(self, directory: str) -> list[str]:
        """Every file at any depth, relative to the directory."""
        prefix = posixpath.join(directory, "")
        return [path.removeprefix(prefix) for path in self.paths if path.startswith(prefix)]


def _load_yaml(text: str) -> Any:
    """Every value stays text, so that 3.10 is not 3.1."""
    return yaml.load(text, yaml.BaseLoader) if len(text) <= LONGEST_YAML else None


@lru_cache(128)
def _parse(parser: Callable[[str], Any], text: str) -> dict[str, Any] | None:
    try:
        parsed = parser(text)
    except (ValueError, RecursionError, OverflowError, yaml.YAMLError):
        return None
    return parsed if isinstance(parsed, dict) else None


def join(directory: str, path: str) -> str:
    """The root is "". A path that leads out of the repository starts with "/" or ".."."""
    joined = posixpath.normpath(posixpath.join(directory, path))
    return "" if joined == "." else joined


def is_within(path: str, directory: str) -> bool:
    return not path.startswith(("/", "..")) and f"{path}/".startswith(posixpath.join(directory, ""))


def lookup(manifest: Any, kind: type[T], *keys: str) -> T:
    """The value under the keys, or an empty one if it is missing or of another kind."""
    for key in keys:
        manifest = manifest.get(key) if isinstance(manifest, dict) else None
    return manifest if isinstance(manifest, kind) else kind()


def texts(manifest: Any, *keys: str) -> list[str]:
    """The strings in the list under the keys. A lone string is a list of one."""
    if alone := lookup(manifest, str, *keys):
        return [alone]
    return [each for each in lookup(manifest, list, *keys) if isinstance(each, str)]
