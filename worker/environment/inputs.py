"""Which of a repository's files a recipe rests on."""

import asyncio
import hashlib
import json
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import TypeVar

from worker.environment.tree import Tree

T = TypeVar("T")
Fetch = Callable[[list[str]], Awaitable[Mapping[str, bytes]]]

MAX_ROUNDS = 8
MAX_FILES = 200
MANIFEST = re.compile(
    r"""(^|/)(
      pyproject\.toml | setup\.(py|cfg) | (uv|poetry|pdm)\.(lock|toml) | Pipfile(\.lock)? | environment\.ya?ml
    | tox\.(ini|toml) | hatch\.toml
    | package(-lock)?\.json | npm-shrinkwrap\.json | pnpm-(lock|workspace)\.yaml | \.pnpmfile\.cjs | bun\.lockb?
    | yarn\.lock | \.yarnrc(\.yml)? | \.npmrc | bunfig\.toml | patches/[^/]+\.patch
    | go\.(mod|sum|work|work\.sum) | Cargo\.(toml|lock) | \.cargo/config(\.toml)?
    | pom\.xml | [^/]+\.gradle(\.kts)? | libs\.versions\.toml | gradle-wrapper\.properties
    | Gemfile(\.lock)? | [^/]+\.gemspec | composer\.(json|lock) | [^/]+\.[cf]sproj | Directory\.[^/]+\.props
    | \.gitmodules | \.devcontainer\.json | \.devcontainer/.+
    )$ | (requirements|constraints)[^/]*(/[^/]+)?\.(txt|in)$""",
    re.VERBOSE,
)
COMPILED = re.compile(r"\.(c|cc|cpp|cxx|h|hpp|pyx|pxd|rs|proto)$|(^|/)(CMakeLists\.txt|meson\.build)$")
TEST_FILE = re.compile(r"(^|/)(tests?|specs?|__tests__)/|(^|/)test_[^/]*$|[._-](test|spec)s?\.\w+$|[a-z]Tests?\.\w+$")
ONLY_TEST_FILE = re.compile(r"(^|/)tests?\.\w+$")
NOT_CODE = re.compile(
    r"""(^|/)(\.|__init__\.py$|Makefile$|README$|Dockerfile)
    | \.(md|rst|txt|in|pdf|html|css|ya?ml|jsonc?|toml|ini|cfg|xml|csv|lock|env|sql|png|jpe?g|gif|svg)$""",
    re.VERBOSE | re.IGNORECASE,
)


def is_test_code(path: str) -> bool:
    """Not the likes of .github/workflows/run-tests.yml, spec/openapi.yaml or tests/.gitkeep."""
    return bool(TEST_FILE.search(path) or ONLY_TEST_FILE.search(path)) and not NOT_CODE.search(path)


async def read_tree(paths: Collection[str], fetch: Fetch, reader: Callable[[Tree], T]) -> tuple[T, Tree]:
    """Calls a pure reader until it has been given every file that it asks for."""
    contents: dict[str, bytes] = {}
    for _ in range(MAX_ROUNDS):
        tree = Tree(paths, contents)
        result = await asyncio.to_thread(reader, tree)
        if not (wanted := list(tree.unread)[: MAX_FILES - len(contents)]):
            break
        contents = contents | dict.fromkeys(wanted, b"") | dict(await fetch(wanted))
    return result, tree


def digest(blobs: Mapping[str, str], also: Collection[str] = ()) -> str:
    """Of every manifest and lockfile, at any depth."""
    inputs = sorted((path, blob) for path, blob in blobs.items() if path in also or MANIFEST.search(path))
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
