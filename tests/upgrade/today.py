"""Today's Cowhand on what an earlier one has left, and a way to put GitHub back as that one left it."""

import copy
import itertools
import shutil
from contextlib import asynccontextmanager

from bot.outbox.jobs import LONGEST_PAUSE
from cowhand.cli.support import open_log
from tests.deployments import InProcess
from worker.sandbox.fleet import Fleet


@asynccontextmanager
async def upgraded(world):
    """Runs it on the world's home and database, until all that it found to do there is done."""
    unused = world.log
    world.clock.offset += LONGEST_PAUSE  # so that every lease has lapsed, and every job is due
    async with open_log(world.settings(), world.clock) as world.log:
        world.cowhand = InProcess(world)
        world.github.webhook_url = f"{world.cowhand.urls[0]}/webhook"
        try:
            await world.cowhand.start()
            yield
        finally:
            await world.github.settled()
            await world.cowhand.stop()
            await Fleet(await world.provider(), world.log.database, world.settings()).clear()
            world.cowhand, world.log = None, unused


class GitHubSnapshot:
    RECORDS = ("repositories", "names", "installations", "deliveries")

    def __init__(self, github, directory):
        self._github, self._directory = github, directory
        shutil.copytree(github.root / "repositories", directory)
        kept = [github, github.app, *github.accounts.values()]
        kept += [part for repo in github.repositories.values() for part in (repo.git, repo.numbers)]
        records = {name: getattr(github, name) for name in self.RECORDS}
        self._records = copy.deepcopy(records, memo={id(each): each for each in kept})

    def restore(self):
        shutil.rmtree(self._github.root / "repositories")
        shutil.move(self._directory, self._github.root / "repositories")
        vars(self._github).update(self._records)
        for repo in self._github.repositories.values():
            repo.numbers = itertools.count(len(repo.issues) + 1)
