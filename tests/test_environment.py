import json
import shlex

import pytest

from worker.environment.infer import DEFAULT_IMAGE, files_to_read, infer

DEVCONTAINER = ".devcontainer/devcontainer.json"


def environment_of(files, has_images=True):
    contents = {path: files[path].encode() for path in files_to_read(files)}
    return infer({path: f"id of {text}" for path, text in files.items()}, contents, has_images)


def package(**keys):
    return {"package.json": json.dumps(keys)}


def test_an_unknown_repository_gets_the_default_image():
    environment = environment_of({"README.md": "", "docs/requirements.txt": ""})
    assert (environment.image, environment.setup) == (DEFAULT_IMAGE, [])
    assert "No known manifest" in environment.notes[0]


@pytest.mark.parametrize(
    ("files", "image"),
    [
        ({"setup.py": ""}, "python:3.12"),
        ({"setup.py": "", ".python-version": "\ufeff# pinned\r\n3.10.4\r\n"}, "python:3.10"),
        ({"api/setup.py": "", ".python-version": "3.13"}, "python:3.13"),
        ({"pyproject.toml": "project.requires-python = '>=3.13.2'"}, "python:3.13"),
        ({"pyproject.toml": "project.requires-python = '>=3.8,<3.12'"}, "python:3.11"),
        ({"pyproject.toml": "tool.poetry.dependencies.python = '^3.9'"}, "python:3.12"),
        ({"pyproject.toml": "tool.poetry.dependencies.python = '~3.10'"}, "python:3.10"),
        (package(), "node:22"),
        (package() | {".nvmrc": "v20.11.1\n"}, "node:20"),
        (package() | {".nvmrc": "lts/Hydrogen"}, "node:18"),
        (package(engines={"node": ">= 18"}), "node:22"),
        (package(engines={"node": "^18.17 || 20.x"}), "node:20"),
        ({"go.mod": "go 1.22.3\r\ntoolchain go1.23.1\r\n"}, "golang:1.23"),
        ({"go.mod": "go 1.13"}, "golang:1"),
        ({"Cargo.toml": ""}, "rust:1"),
    ],
)
def test_the_image_follows_the_declared_version(files, image):
    assert environment_of(files).image == f"{image}-bookworm"


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"requirements/dev.txt": ""}, "pip install -r ./requirements/dev.txt"),
        ({"pyproject.toml": "[project.optional-dependencies]\ntest = []\ngpu = []"}, "-e '.[test]'"),
        (
            {"pyproject.toml": "[dependency-groups]\ndev = [{include-group='a'}]\na = ['b>1', {include-group='dev'}]"},
            "pip install -- 'b>1'",
        ),
        ({"setup.py": "", "tests/conftest.py": ""}, "pip install pytest\n"),
        ({"setup.py": "", "tests/test_a.py": ""}, "pip install pytest || true"),
        ({"pyproject.toml": "dependency-groups.test = []", "uv.lock": ""}, "uv sync --frozen --group=test"),
        ({"pyproject.toml": "[tool.poetry.group.test]"}, "poetry install --no-interaction --with=test"),
        ({"pyproject.toml": "[tool.poetry]"}, "poetry.lock >> .git/info/exclude"),
        (package(), "--no-package-lock"),
        (package() | {"package-lock.json": ""}, "npm ci"),
        (package() | {"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8\npnpm install --frozen-lockfile"),
        (package(packageManager="pnpm@10.4.1+sha512.ab"), "pnpm@10.4.1\npnpm install --no-lockfile"),
        (package() | {"yarn.lock": ""}, "yarn install --pure-lockfile"),
        (package() | {"yarn.lock": "__metadata:\n  version: 8"}, "yarn install --immutable"),
        (package(packageManager="yarn@4.5.3") | {".yarnrc.yml": "yarnPath: y.cjs"}, " yarn@1\n"),
        ({"go.mod": ""}, "go mod download"),
        ({"Cargo.toml": "", "Cargo.lock": ""}, "cargo fetch --locked"),
        ({"Cargo.toml": "", "rust-toolchain.toml": ""}, "rustup toolchain install"),
    ],
)
def test_setup_follows_the_manifests(files, command):
    assert command in "".join(f"{each}\n" for each in environment_of(files).setup)


def test_uv_goes_offline_only_after_setup():
    environment = environment_of({"pyproject.toml": "", "uv.lock": ""})
    assert environment.agent_env["UV_OFFLINE"] == "1"
    assert "UV_OFFLINE" not in environment.env
    assert environment.path[0] == environment.agent_env["UV_PROJECT_ENVIRONMENT"] + "/bin"


def test_a_devcontainer_comes_first():
    text = """{ // A comment
      "image": "example.com/dev:1", "containerEnv": {"A": "1", "B": "${localEnv:B}"},
      "postCreateCommand": {"x": "make x", "y": ["make", "y"]},
      "updateContentCommand": ["echo", "a; b"], "onCreateCommand": "sh ${containerWorkspaceFolder}/a", }"""
    environment = environment_of({DEVCONTAINER: text, **package()})
    assert (environment.image, environment.env) == ("example.com/dev:1", {"A": "1"})
    assert environment.setup == ["sh ./a", "echo 'a; b'", "make x", "make y"]


def test_a_devcontainer_without_commands_gives_only_its_image():
    environment = environment_of({".devcontainer.json": '{"image": "example.com/dev"}', **package()})
    assert (environment.image, environment.setup) == ("example.com/dev", environment_of(package()).setup)


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ({DEVCONTAINER: '{"build": {"dockerfile": "Dockerfile"}}'}, '"build" needs an image'),
        ({DEVCONTAINER: '{"image": "a", "features": {"b": {}}}'}, '"features" needs an image'),
        ({DEVCONTAINER: "[" * 500}, "could not be read"),
        ({"pyproject.toml": "[oops"}, "pyproject.toml could not be read"),
        ({"pyproject.toml": "project = 1\ntool = []\ndependency-groups.dev = [1]"}, "pip installs"),
        ({".python-version": "my-env"}, "No image is known for Python my-env"),
        ({"package.json": "[]"}, "Node project in the root is not set up"),
    ],
)
def test_what_cannot_be_honoured_is_a_note(files, note):
    environment = environment_of({"setup.py": "", **files})
    assert environment.image == DEFAULT_IMAGE
    assert note in "\n".join(environment.notes)


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"engines": 1, "packageManager": "npm@1; id"}', '{"engines": {"node": "?"}}']
)
def test_a_broken_package_file_still_gets_npm(text):
    assert environment_of({"package.json": text}).setup == environment_of(package()).setup


def test_the_language_with_most_files_gets_the_image_and_a_host_runs_all_it_can():
    files = dict.fromkeys(["backend/setup.py", "frontend/package.json", "frontend/a.ts", "frontend/b.ts"], "{}")
    in_image, on_host = environment_of(files), environment_of(files, has_images=False)
    assert (in_image.image, in_image.path) == ("node:22-bookworm", ["frontend/node_modules/.bin"])
    assert "Python project in backend/ is not set up" in in_image.notes[-1]
    assert on_host.setup[0] == in_image.setup[0]
    assert on_host.setup[-1].startswith("command -v python3 >/dev/null || exit 0; cd ./backend")
    assert "host's tools" in on_host.notes[-1]


def test_a_directory_name_stays_text():
    name = "-a $(id) 'b"
    create = environment_of({f"{name}/setup.py": ""}).setup[0]
    assert shlex.split(create)[:2] == ["cd", f"./{name}"]
    assert create.count("$(") == 1


@pytest.mark.parametrize(
    ("path", "matters"),
    [
        ("yarn.lock", True),
        ("a/b/package.json", True),
        (".gitmodules", True),
        ("requirements/a.txt", True),
        ("a.js", False),
    ],
)
def test_the_digest_follows_only_what_affects_setup(path, matters):
    before, after = (environment_of({**package(), path: text}).lock_digest for text in "12")
    assert (before != after) is matters


def test_few_files_are_read_from_a_large_repository():
    assert len(files_to_read([f"p{n}/package.json" for n in range(20_000)])) == 6
