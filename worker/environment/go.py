"""Go modules."""

import re

from worker.environment.project import Project

OLDEST_MINOR_WITH_AN_IMAGE = 20


def plan_go(project: Project) -> None:
    text = f"{project.text('go.work')}\n{project.text('go.mod')}"
    minors = re.findall(r"^(?:go[ \t]+|toolchain[ \t]+go)1\.(\d{1,3})", text, re.MULTILINE)
    minor = max(map(int, minors), default=0)
    project.plan.image = f"golang:{f'1.{minor}' if minor >= OLDEST_MINOR_WITH_AN_IMAGE else '1'}-bookworm"
    project.plan.path += ["$HOME/go/bin", "/usr/local/go/bin"]
    project.plan.env["GOPATH"] = "$HOME/go"
    project.hide_from_git(*(["go.work.sum"] if project.has("go.work") else []))
    project.run("go version" if project.has("vendor/modules.txt") else "go mod download")
    project.plan.notes.append(f"Go project in {project.place}: setup makes its modules available offline.")
