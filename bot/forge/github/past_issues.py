"""Reads issues with a person's token or with none, for a repository that the App need not be installed in."""

from dataclasses import dataclass

import aiohttp
import gidgethub
from gidgethub.aiohttp import GitHubAPI

from bot.forge.errors import Unavailable


@dataclass(frozen=True)
class PastIssue:
    title: str
    body: str
    is_pull_request: bool


async def read_past_issue(
    http: aiohttp.ClientSession, api_url: str, token: str | None, full_name: str, number: int
) -> PastIssue:
    api = GitHubAPI(http, "cowhand", oauth_token=token, base_url=api_url)
    try:
        issue = await api.getitem(f"/repos/{full_name}/issues/{number}")
    except (gidgethub.GitHubException, aiohttp.ClientError, TimeoutError) as error:
        raise Unavailable(f"{full_name}#{number} could not be read: {error}") from error
    return PastIssue(issue["title"], issue["body"] or "", is_pull_request="pull_request" in issue)
