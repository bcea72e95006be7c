from bot.gateway.cache import GitCache
from bot.github.app import GitHubApp
from bot.jobs import Jobs
from bot.switchboard import Switchboard
from cowhand.config.settings import Settings
from cowhand.store.log import Log


class Bot:
    """What all of a bot's handlers share. `cowhand run` makes one without a GitHub App."""

    def __init__(self, settings: Settings, log: Log, github: GitHubApp | None) -> None:
        self.settings, self.log, self.database = settings, log, log.database
        self.jobs = Jobs(self)
        self.git = GitCache(settings, github)
        self.switchboard = Switchboard(log.database)
        self._github = github

    @property
    def github(self) -> GitHubApp:
        assert self._github, "only a session on GitHub gets here"
        return self._github
