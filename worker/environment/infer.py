"""Infers a sandbox's image and setup from the files on a repository's default branch."""

import hashlib
import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from worker.environment.devcontainer import plan_devcontainer
from worker.environment.go import plan_go
from worker.environment.node import plan_node
from worker.environment.project import Plan, Project
from worker.environment.python import REQUIREMENTS, plan_python
from worker.environment.rust import plan_rust

DEFAULT_IMAGE = "python:3.12-bookworm"
MAX_PROJECTS = 6
DEVCONTAINER = re.compile(r"\.devcontainer\.json|\.devcontainer/([^/]+/)?devcontainer\.json")
NOT_A_PROJECT = re.compile(
    r"\..*|docs?|examples?|samples?|tests?|testdata|fixtures|bench(marks?|es)?|vendor|third_party|node_modules"
)
VERSION_FILES = (".python-version", ".nvmrc", ".node-version")
AFFECTS_SETUP = re.compile(
    r"""(^|/)(
      pyproject\.toml | setup\.(py|cfg) | (uv|poetry)\.(lock|toml) | \.python-version
    | package(-lock)?\.json | npm-shrinkwrap\.json | pnpm-(lock|workspace)\.yaml | \.pnpmfile\.cjs
    | yarn\.lock | \.yarnrc(\.yml)? | \.npmrc | \.nvmrc | \.node-version | patches/[^/]+\.patch
    | go\.(mod|sum|work|work\.sum) | Cargo\.(toml|lock) | rust-toolchain(\.toml)? | \.cargo/config(\.toml)?
    | \.gitmodules | \.devcontainer\.json | \.devcontainer/.+
    )$ | (requirements|constraints)[^/]*(/[^/]+)?\.(txt|in)$""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Environment:
    """A leading "$HOME/" in path, env and agent_env stands for the sandbox's home directory."""

    image: str
    setup: list[str]
    env: dict[str, str]
    path: list[str]
    lock_digest: str
    notes: list[str]
    agent_env: dict[str, str] = field(default_factory=dict)  # Added to env once setup is over.


@dataclass(frozen=True)
class Language:
    name: str
    program: str
    manifests: str
    extensions: tuple[str, ...]
    reads: tuple[str, ...]
    plan: Callable[[Project], None]


LANGUAGES = (
    Language(
        "Python",
        "python3",
        rf"pyproject\.toml|setup\.py|{REQUIREMENTS.pattern}",
        ("py",),
        ("pyproject.toml",),
        plan_python,
    ),
    Language(
        "Node",
        "npm",
        r"package\.json",
        ("js", "jsx", "mjs", "cjs", "ts", "tsx", "vue", "svelte"),
        ("package.json", "pnpm-lock.yaml", "yarn.lock", ".yarnrc.yml"),
        plan_node,
    ),
    Language("Go", "go", r"go\.(mod|work)", ("go",), ("go.mod", "go.work"), plan_go),
    Language("Rust", "cargo", r"Cargo\.toml", ("rs",), (), plan_rust),
)


def files_to_read(paths: Collection[str]) -> list[str]:
    wanted = {*VERSION_FILES, _find_devcontainer(paths)}
    for language, directory in _find_projects(paths)[:MAX_PROJECTS]:
        wanted |= {posixpath.join(directory, name) for name in (*language.reads, *VERSION_FILES)}
    return sorted(wanted.intersection(paths))


def infer(blobs: Mapping[str, str], contents: Mapping[str, bytes], has_images: bool = True) -> Environment:
    root = Project("", blobs, contents, has_images)
    plan = root.plan
    if devcontainer := _find_devcontainer(blobs):
        plan_devcontainer(root, devcontainer)
    if not plan.setup:
        _plan_projects(plan, blobs, contents, has_images)
    if not has_images:
        plan.notes.append("This sandbox has no image: it uses the host's tools, whose versions may differ.")
    locks = sorted(item for item in blobs.items() if AFFECTS_SETUP.search(item[0]))
    return Environment(
        image=plan.image or DEFAULT_IMAGE,
        setup=plan.setup,
        env=plan.env,
        agent_env=plan.agent_env,
        path=list(dict.fromkeys(plan.path)),
        lock_digest=hashlib.sha256(json.dumps(locks).encode()).hexdigest(),
        notes=[" ".join(note.split())[:300] for note in dict.fromkeys(plan.notes)],
    )


def _plan_projects(plan: Plan, paths: Collection[str], contents: Mapping[str, bytes], has_images: bool) -> None:
    projects = _find_projects(paths)
    picks_image = has_images and not plan.image
    if not projects:
        plan.notes.append("No known manifest was found, so no dependencies are installed.")
    if len(projects) > MAX_PROJECTS:
        plan.notes.append(f"Only {MAX_PROJECTS} of the {len(projects)} projects are considered for setup.")
    for language, directory in projects[:MAX_PROJECTS]:
        project = Project(directory, paths, contents, picks_image)
        title, is_main = f"The {language.name} project in {project.place}", language is projects[0][0]
        if picks_image and not is_main:
            plan.notes.append(f"{title} is not set up: {plan.image} lacks its tools.")
            continue
        language.plan(project)
        own = project.plan
        if not is_main:
            own.setup = [f"command -v {language.program} >/dev/null || exit 0; {each}" for each in own.setup]
            own.notes.append(f"{title} is set up only if the sandbox has {language.program}.")
        plan.image = plan.image or own.image
        if picks_image and own.image != plan.image:
            own.notes.append(f"{title} would suit {own.image}, but runs on {plan.image}.")
        plan.setup += [command for command in own.setup if command not in plan.setup]
        plan.env, plan.agent_env = own.env | plan.env, own.agent_env | plan.agent_env
        plan.path += own.path
        plan.notes += own.notes


def _find_devcontainer(paths: Collection[str]) -> str:
    found = filter(DEVCONTAINER.fullmatch, paths)
    return min(found, key=lambda path: (max(path.count("/"), 1), "/" not in path, path), default="")


def _find_projects(paths: Collection[str]) -> list[tuple[Language, str]]:
    """Each language's project at the root, or else those one directory down. The main one comes first."""
    extensions = Counter(path.rpartition(".")[2] for path in paths)
    shallow = [path for path in paths if path.count("/") <= 2]
    projects = []
    for language in LANGUAGES:
        manifest = re.compile(f"(?:([^/]+)/)??(?:{language.manifests})")
        directories = {match[1] or "" for match in map(manifest.fullmatch, shallow) if match}
        for directory in [""] if "" in directories else sorted(directories):
            if not NOT_A_PROJECT.fullmatch(directory):
                projects.append((language, directory))
    return sorted(projects, key=lambda each: (each[1] != "", -sum(map(extensions.__getitem__, each[0].extensions))))
