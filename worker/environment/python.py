"""uv, Poetry and pip."""

import re
import shlex
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from packaging.specifiers import SpecifierSet

from worker.environment.project import Project, lookup

MINORS_BY_PREFERENCE = (12, 13, 11, 14, 10, 9, 8)
FOR_DEVELOPMENT = ("test", "tests", "testing", "dev", "develop", "development")
REQUIREMENTS = re.compile(r"([\w.-]+[-_.])?requirements[\w.-]*\.txt|requirements/[\w.-]+\.txt")
USUAL_WORDS = {"requirements", "txt", "base", "common", "main", "local", *FOR_DEVELOPMENT}
TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|conftest)\.py$")


def plan_python(project: Project) -> None:
    pyproject = project.manifest("pyproject.toml", tomllib.loads)
    tools = lookup(pyproject, dict, "tool")
    name = re.sub(r"[^\w-]", "_", project.directory, flags=re.ASCII)
    venv = f"$HOME/.venv-{name}" if name else "$HOME/.venv"
    project.plan.image = f"python:3.{_minor_version(project, pyproject)}-bookworm"
    project.plan.path.append(f"{venv}/bin")
    project.plan.agent_env["VIRTUAL_ENV"] = venv
    install = f'"{venv}/bin/python" -m pip install'
    if project.has("uv.lock") or ("uv" in tools and "project" in pyproject and not project.has("poetry.lock")):
        installer, install = "uv", f'uv pip install --python "{venv}"'
        _use_uv(project, pyproject, venv)
    elif project.has("poetry.lock") or "poetry" in tools:
        installer = "Poetry"
        _use_poetry(project, pyproject, venv)
    else:
        installer = "pip"
        _use_pip(project, pyproject, venv, install)
    if any(TEST_FILE.search(path) for path in project.files()):
        is_needed = "pytest" in tools or project.has("pytest.ini", "conftest.py", "tests/conftest.py")
        # Other suites may be plain unittest, which an index without pytest should not fail.
        project.run(f'test -x "{venv}/bin/pytest" || {install} pytest' + ("" if is_needed else " || true"))
    project.plan.notes.append(f"Python project in {project.place}: {installer} installs it into {venv}.")


def _use_uv(project: Project, pyproject: dict[str, Any], venv: str) -> None:
    _install_tool(project, "uv", lookup(pyproject, str, "tool", "uv", "required-version"))
    project.hide_from_git("uv.lock")
    options = ["--frozen"] if project.has("uv.lock") else []
    options += ["--all-packages"] if lookup(pyproject, dict, "tool", "uv", "workspace") else []
    options += [f"--extra={name}" for name in _extras(pyproject)]
    options += [f"--group={name}" for name in _for_development(lookup(pyproject, dict, "dependency-groups"))]
    # A pinned patch release would make uv fetch another Python than the image's.
    if re.fullmatch(r"3\.\d+\.\d+", pin := project.pin(".python-version")):
        project.plan.env["UV_PYTHON"] = pin.rpartition(".")[0]
    project.run(f'UV_PROJECT_ENVIRONMENT="{venv}" {shlex.join(["uv", "sync", *options])}')
    project.plan.agent_env |= {"UV_PROJECT_ENVIRONMENT": venv, "UV_OFFLINE": "1", "UV_NO_SYNC": "1"}


def _use_poetry(project: Project, pyproject: dict[str, Any], venv: str) -> None:
    _install_tool(project, "poetry", lookup(pyproject, str, "tool", "poetry", "requires-poetry"))
    project.hide_from_git("poetry.lock")
    groups = _for_development(lookup(pyproject, dict, "tool", "poetry", "group"))
    options = [f"--with={name}" for name in groups] + [f"--extras={name}" for name in _extras(pyproject)]
    install = f'VIRTUAL_ENV="{venv}" {shlex.join(["poetry", "install", "--no-interaction", *options])}'
    project.run(f'python3 -m venv "{venv}"')
    # Many applications have no package to install, which Poetry 1 let pass and Poetry 2 does not.
    project.run(f"{install} || {install} --no-root")


def _use_pip(project: Project, pyproject: dict[str, Any], venv: str, install: str) -> None:
    project.run(f'python3 -m venv "{venv}"')
    files = sorted(filter(REQUIREMENTS.fullmatch, project.files()))
    usual = [name for name in files if USUAL_WORDS.issuperset(re.split(r"[-_./]", name))] or files[:1]
    if others := [name for name in files if name not in usual]:
        project.plan.notes.append(f"Not installed in {project.place}: {', '.join(others)}.")
    # One at a time, since a file with hashes cannot share a command with one without.
    for name in usual:
        project.run(f"{install} -r {shlex.quote('./' + name)}")
    if requirements := _development_groups(pyproject):
        project.run(f"{install} -- {shlex.join(requirements)}")
    if project.has("setup.py") or "project" in pyproject or "build-system" in pyproject:
        # Extras that only setup.py knows are guessed: pip merely warns of those that do not exist.
        is_declared = "project" in pyproject and "optional-dependencies" not in lookup(
            pyproject, list, "project", "dynamic"
        )
        extras = _extras(pyproject) if is_declared else list(FOR_DEVELOPMENT)
        command = f"{install} -e {shlex.quote('.[' + ','.join(extras) + ']' if extras else '.')}"
        # An application may list its dependencies in pyproject.toml and yet not build as a package.
        listed = lookup(pyproject, list, "project", "dependencies") + [
            each for name in extras for each in lookup(pyproject, list, "project", "optional-dependencies", name)
        ]
        if listed and "build-system" not in pyproject:
            command += f" || {install} -- {shlex.join(map(str, listed))}"
        project.run(command)


def _install_tool(project: Project, name: str, version: str) -> None:
    home = f"$HOME/.tools/{name}"
    requirement = shlex.quote(name + ("==" if version[:1].isdigit() else "") + _as_specifier(version))
    project.plan.path.append("$HOME/.local/bin")
    project.plan.setup.append(
        f'python3 -m venv "{home}" && "{home}/bin/pip" install {requirement}'
        f' && mkdir -p "$HOME/.local/bin" && ln -sf "{home}/bin/{name}" "$HOME/.local/bin/"'
    )


def _for_development(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.lower() in FOR_DEVELOPMENT]


def _extras(pyproject: dict[str, Any]) -> list[str]:
    standard = lookup(pyproject, dict, "project", "optional-dependencies")
    return _for_development(standard | lookup(pyproject, dict, "tool", "poetry", "extras"))


def _development_groups(pyproject: dict[str, Any]) -> list[str]:
    """Their requirements, spelt out because pip before 25.1 has no --group."""
    groups = dict(lookup(pyproject, dict, "dependency-groups"))
    pending, requirements = _for_development(groups), []
    while pending:
        for item in lookup(groups.pop(pending.pop(), None), list):
            if isinstance(item, str):
                requirements.append(item)
            else:
                pending.append(lookup(item, str, "include-group"))
    return sorted(set(requirements))


def _as_specifier(version: str) -> str:
    """Poetry's ^3.10 and ~3.10 in standard form."""
    version = re.sub(r"\^\s*(\d+)([\d.]*)", r">=\1\2,==\1.*", version[:200])
    return re.sub(r"~\s*(\d+\.\d+)([\d.]*)", r">=\1\2,==\1.*", version)


def _minor_version(project: Project, pyproject: dict[str, Any]) -> int:
    wanted = (
        project.pin(".python-version")
        or lookup(pyproject, str, "project", "requires-python")
        or lookup(pyproject, str, "tool", "poetry", "dependencies", "python")
    )[:200]
    pinned = re.fullmatch(r"(?:c?python[-@]?)?(3\.\d+)(\.[\d*]+)?", wanted)
    choices = [f"=={pinned[1]}.*"] if pinned else _as_specifier(wanted.strip("*") and wanted).split("||")
    patches = {"0", "99", *re.findall(r"3\.\d+\.(\d+)", wanted)}
    with suppress(ValueError):
        for minor in MINORS_BY_PREFERENCE:
            if any(f"3.{minor}.{patch}" in SpecifierSet(each) for each in choices for patch in patches):
                return minor
    project.plan.notes.append(f"No image is known for Python {wanted}.")
    return MINORS_BY_PREFERENCE[0]
