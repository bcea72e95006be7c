"""Release 0.1.0 itself, taken from this checkout's history and run with today's libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deployments import Processes, as_environment
from tests.world import run

COMMIT = "eb6a6a4"
CHECKOUT = Path(__file__).parents[2]


class FirstRelease:
    def __init__(self, directory):
        if subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=CHECKOUT, capture_output=True).returncode:
            pytest.skip(f"this checkout lacks 0.1.0, commit {COMMIT}")
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=CHECKOUT)
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        # Without -P, the working directory would come first, and it has today's code.
        self.program = ("env", f"PYTHONPATH={directory}", sys.executable, "-P", "-m", "cowhand")

    async def start(self, world):
        """`cowhand up`, on the world's home and database."""
        processes = Processes(world)
        processes.bots[0].program = self.program
        await processes.start()
        world.github.webhook_url = f"{processes.urls[0]}/webhook"
        return processes

    async def cli(self, world, *arguments, **options):
        code, output = await run(*self.program, *arguments, env=os.environ | as_environment(world.options), **options)
        assert code == 0, output
