"""Finds the issues that a change closed. They say what was wanted, where a message often says what was done."""

import os
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote, urlsplit

import aiohttp

from bot.forge.github.past_issues import read_past_issue
from bot.text.hidden import visible
from cowhand.cli.evaluation import statements
from cowhand.config.settings import Settings


@dataclass(frozen=True)
class Tracker:
    http: aiohttp.ClientSession
    settings: Settings
    origin: str  # the repository's address on a forge, with any password

    async def issues_closed_by(self, messages: list[str]) -> dict[int, str]:
        """Each one's text, without its comments: they may discuss the answer. Raises Unavailable."""
        if not (full_name := statements.name_on(self.settings.github_url, self.origin)):
            return {}
        read = partial(read_past_issue, self.http, self.settings.api_url, self._token(), full_name)
        numbers = statements.closed_issues("\n".join(messages), full_name)
        if not numbers and (pull := statements.pull_number(messages[0])):
            numbers = statements.closed_issues(visible((await read(pull)).body), full_name)
        issues = {number: await read(number) for number in numbers}
        return {
            number: statements.from_issue(issue.title, issue.body)
            for number, issue in issues.items()
            if not issue.is_pull_request
        }

    def _token(self) -> str | None:
        password = unquote(urlsplit(self.origin).password or "")
        return password or os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN") or None
