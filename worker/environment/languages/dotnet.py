""".NET."""

import re
import shlex

from worker.environment import versions
from worker.environment.project import Language, Project
from worker.environment.tree import lookup

MAX_READ = 10


def read(project: Project) -> None:
    projects = sorted(project.matching(r"\.[cf]sproj$"), key=lambda name: "test" not in name.lower())[:MAX_READ]
    targets = [int(major) for name in projects for major in re.findall(r"[>;]net(\d{1,2})\.0", project.text(name))]
    pinned = versions.from_pin("dotnet-sdk", lookup(project.json("global.json"), str, "sdk", "version"))
    project.need("dotnet-sdk", declared=pinned or str(max(targets, default="")))
    project.recipe.env |= {"DOTNET_CLI_TELEMETRY_OPTOUT": "1", "DOTNET_NOLOGO": "1", "DOTNET_ROLL_FORWARD": "Major"}
    target = shlex.quote("./" + next(iter(project.matching(r"^[^/]+\.slnx?$") + projects), ""))
    project.set_up(f"dotnet restore {target}")
    if any(re.search(r"Test\.Sdk|xunit|nunit|MSTest|TUnit", project.text(name), re.IGNORECASE) for name in projects):
        project.tested_by(f"dotnet test {target} --no-restore")


LANGUAGE = Language(".NET", r"[^/]+\.(slnx?|[cf]sproj)", ("cs", "fs"), ("dotnet",), read, lambda project: True)
