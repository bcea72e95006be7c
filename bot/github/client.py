"""GitHub's API with a token that is fetched at use, and failures sorted into two kinds."""

import re
import time
from collections.abc import Mapping, MutableMapping
from typing import Any

import aiohttp
import gidgethub
from cachetools import LRUCache
from gidgethub.aiohttp import GitHubAPI

from bot.github.errors import Refused, Unavailable
from bot.github.tokens import Credential, tries
from cowhand.telemetry import SECONDS

API_VERSION = "2022-11-28"
PAGE = 100


def seconds_limited(status: int, headers: Mapping[str, str], body: bytes) -> float | None:
    """Both rate limits come as either 403 or 429, and in GraphQL as 200. The limit on new content can be a 422."""
    if status == 422 and b"was submitted too quickly" in body:
        return 60
    if status not in (403, 429) and not re.search(rb'"type": ?"RATE_LIMIT(ED)?"', body[:500]):
        return None
    if headers.get("retry-after", "").isdigit():
        return max(1, int(headers["retry-after"]))
    if headers.get("x-ratelimit-remaining") == "0":
        return max(1, float(headers.get("x-ratelimit-reset", 0)) - time.time() + 1)
    return 60 if status == 429 or b"rate limit" in body.lower() else None


class Limit:
    """One rate limit. GitHub may ban a client that keeps asking while it is limited."""

    until = 0.0


class Answers(LRUCache[str, Any]):
    """gidgethub's cache. A full last page is left out: its ETag stays the same when it gains a next page."""

    def __setitem__(self, url: str, answer: Any) -> None:
        etag, _, data, next_page = answer
        parts = data.values() if isinstance(data, dict) else [data]
        if next_page or not any(isinstance(part, list) and len(part) == PAGE for part in parts):
            super().__setitem__(url, (etag, None, data, next_page))  # Last-Modified misses changes within a second


class Client(GitHubAPI):
    def __init__(
        self,
        http: aiohttp.ClientSession,
        api_url: str,
        credential: Credential,
        limit: Limit | None = None,
        cache: MutableMapping[str, Any] | None = None,
    ) -> None:
        super().__init__(http, "cowhand", base_url=api_url, cache=cache)
        self._credential, self._limit = credential, limit or Limit()

    async def _request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
    ) -> tuple[int, Mapping[str, str], bytes]:
        if (wait := self._limit.until - time.time()) > 0:
            raise Unavailable("GitHub's rate limit was reached.", wait)
        async for token in tries(self._credential):
            ours = {"authorization": f"Bearer {token.value}"}
            try:
                with SECONDS.labels("github").time():
                    answer = await super()._request(
                        method, url, {**headers, **ours, "x-github-api-version": API_VERSION}, body
                    )
            except (aiohttp.ClientError, TimeoutError) as error:
                raise Unavailable("GitHub did not answer.") from error
            may_be_lag = answer[0] == 403 and token.is_new and not seconds_limited(*answer)
            if answer[0] != 401 and not may_be_lag:
                break
        if seconds := seconds_limited(*answer):
            self._limit.until = time.time() + seconds
            raise Unavailable("GitHub's rate limit was reached.", seconds)
        if answer[0] >= 500:
            raise Unavailable(f"GitHub answered {answer[0]}.")
        return answer

    async def handle_rate_limit_error(self, *, exception: gidgethub.HTTPException, **_: Any) -> bool:
        """gidgethub calls this for every HTTP error."""
        needs = (exception.headers or {}).get("x-accepted-github-permissions")
        hint = f" (the App needs {needs})" if needs and exception.status_code == 403 else ""
        raise Refused(exception.status_code, f"{exception}{hint}") from exception

    async def query(self, endpoint: str, query: str, **variables: Any) -> Any:
        try:
            return await self.graphql(query, endpoint=endpoint, **variables)
        except gidgethub.GraphQLException as error:
            if "Something went wrong while executing your query" in str(error):
                raise Unavailable("GitHub could not run the query.") from error
            raise Refused(getattr(error, "status_code", 200), str(error)) from error
