"""npm, pnpm and Yarn."""

import json
import re
from contextlib import suppress
from typing import Any

import nodesemver  # type: ignore[import-untyped]

from worker.environment.project import Project, lookup

MAJORS_BY_PREFERENCE = (22, 24, 20, 26, 18, 16, 25, 23, 21)
LTS_NAMES = {"gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24"}
LOCKFILES = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "pnpm-workspace.yaml": "pnpm"}
PNPM_BY_LOCKFILE = {"5": "7", "6": "8"}
YARN_BY_LOCKFILE = {"4": "2", "5": "3", "6": "3"}


def plan_node(project: Project) -> None:
    package = project.manifest("package.json", json.loads)
    project.plan.image = f"node:{_major_version(project, package)}-bookworm"
    project.plan.path.append(project.path_of("node_modules/.bin"))
    declared = lookup(package, str, "packageManager")
    if pinned := re.fullmatch(r"(npm|pnpm|yarn)@(\d+\.\d+\.\d+(-[\w.]+)?)(\+.*)?", declared, re.ASCII):
        manager, version = pinned[1], pinned[2]
    else:
        manager, version = next((tool for name, tool in LOCKFILES.items() if project.has(name)), "npm"), ""
        if declared:
            project.plan.notes.append(f"packageManager {declared[:80]} is not supported.")
    {"npm": _use_npm, "pnpm": _use_pnpm, "yarn": _use_yarn}[manager](project, version)
    project.plan.notes.append(f"Node project in {project.place}: {manager} installs its dependencies.")


def _use_npm(project: Project, version: str) -> None:
    if version:
        _install_tool(project, f"npm@{version}")
    install = "npm install --no-audit --no-fund"
    if project.has("package-lock.json", "npm-shrinkwrap.json"):
        project.run(f"npm ci --no-audit --no-fund || {install} --no-save")
    else:
        project.run(f"{install} --no-package-lock")


def _use_pnpm(project: Project, version: str) -> None:
    lockfile = re.search(r"lockfileVersion: ['\"]?(\d+)", project.text("pnpm-lock.yaml"))
    # pnpm 10 reads settings from the workspace file, but skips build scripts that it does not list.
    recent = "10" if project.has("pnpm-workspace.yaml") else "9"
    _install_tool(project, f"pnpm@{version or PNPM_BY_LOCKFILE.get(lockfile[1] if lockfile else '', recent)}")
    project.run(f"pnpm install {'--frozen-lockfile' if project.has('pnpm-lock.yaml') else '--no-lockfile'}")


def _use_yarn(project: Project, version: str) -> None:
    lockfile = re.search(r"^__metadata:\s+version: (\d+)", project.text("yarn.lock"), re.MULTILINE)
    if not version:
        version = YARN_BY_LOCKFILE.get(lockfile[1], "4") if lockfile else "1"
    if version.split(".")[0] == "1":
        _install_tool(project, f"yarn@{version}")
        project.run("yarn install --pure-lockfile --non-interactive")
        return
    # Yarn 1 hands over to the release that a repository carries.
    is_carried = re.search(r"^yarnPath:", project.text(".yarnrc.yml"), re.MULTILINE)
    _install_tool(project, "yarn@1" if is_carried else f"@yarnpkg/cli-dist@{version}")
    project.hide_from_git("yarn.lock", ".pnp.cjs", ".pnp.js", ".pnp.loader.mjs")
    caches = [".yarn/install-state.gz", ".yarn/build-state.yml", ".yarn/unplugged"]
    if not any(path.startswith(".yarn/cache/") for path in project.files()):
        caches.append(".yarn/cache")
    project.hide_from_git(*(f"**/{name}" for name in caches))
    # Later Yarns ignore the usual proxy variables.
    proxies = 'YARN_HTTP_PROXY="$HTTP_PROXY" YARN_HTTPS_PROXY="$HTTPS_PROXY"'
    project.run(f"{proxies} yarn install {'--immutable' if project.has('yarn.lock') else '--no-immutable'}")
    # They also reformat manifests.
    project.run("git checkout -- ':(glob)**/package.json'")


def _install_tool(project: Project, package: str) -> None:
    project.plan.path.append("$HOME/.local/bin")
    project.plan.setup.append(f'npm install --global --force --prefix "$HOME/.local" {package}')


def _major_version(project: Project, package: dict[str, Any]) -> int:
    wanted = project.pin(".nvmrc") or project.pin(".node-version") or lookup(package, str, "engines", "node")
    wanted = wanted[:100].lower().removeprefix("lts/")
    wanted = "*" if wanted in ("", "node", "stable", "latest") else LTS_NAMES.get(wanted, wanted)
    named = re.findall(r"\d+\.\d+\.\d+", wanted) + [f"{each}.0" for each in re.findall(r"\d+\.\d+", wanted)]
    with suppress(ValueError):
        for major in MAJORS_BY_PREFERENCE:
            versions = [f"{major}.99.0", *(each for each in named if each.startswith(f"{major}."))]
            if any(nodesemver.satisfies(version, wanted, loose=False) for version in versions):
                return major
    project.plan.notes.append(f"No image is known for Node {wanted}.")
    return MAJORS_BY_PREFERENCE[0]
