"""The part of devcontainer.json that needs no image to be built."""

import re
import shlex
from typing import Any

import json5

from worker.environment.project import Project, lookup

COMMANDS = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
NEEDS_A_BUILD = ("build", "dockerFile", "dockerComposeFile", "features")
MAX_CHARACTERS = 32_000  # The parser is slow.


def plan_devcontainer(project: Project, name: str) -> None:
    """Leaves the plan's image empty if the file cannot be honoured."""
    plan = project.plan
    settings = project.manifest(name, lambda text: json5.loads(text[:MAX_CHARACTERS]))
    image = lookup(settings, str, "image")
    if unsupported := [key for key in NEEDS_A_BUILD if settings.get(key)]:
        plan.notes.append(f'{name} is not used, because "{unsupported[0]}" needs an image to be built.')
    elif not re.fullmatch(r"\w[\w./:@-]*", image, re.ASCII):
        plan.notes.append(f"{name} is not used, because it names no usable image.")
    elif not project.has_images:
        plan.notes.append(f"{name} is not used, because this sandbox cannot run its image.")
    else:
        plan.image = image
        plan.setup = [command for key in COMMANDS for command in _commands(settings.get(key))]
        plan.notes.append(f"{name} gives the image{' and the setup commands' if plan.setup else ''}.")
        for key, value in lookup(settings, dict, "containerEnv").items():
            is_plain = isinstance(value, str) and "${" not in value and "\0" not in value
            if is_plain and re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII):
                plan.env[key] = value
            else:
                plan.notes.append(f"containerEnv's {key} is not set, because it is not plain text.")


def _commands(value: Any) -> list[str]:
    commands = []
    for command in value.values() if isinstance(value, dict) else [value]:
        text = shlex.join(map(str, command)) if isinstance(command, list) else lookup(command, str)
        if text.strip():
            commands.append(re.sub(r"\$\{(container|local)WorkspaceFolder\}", ".", text))
    return commands
