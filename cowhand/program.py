"""How to run Cowhand from the operator's shell. After `make up`, it is not on their PATH."""

import shlex
import shutil
import sys
from pathlib import Path


def program() -> str:
    script, found = Path(sys.executable).with_name("cowhand"), shutil.which("cowhand")
    if found and (not script.exists() or script.samefile(found)):
        return "cowhand"
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "cowhand"])


def pasteable(advice: str) -> str:
    return advice.replace("`cowhand ", f"`{program()} ")
