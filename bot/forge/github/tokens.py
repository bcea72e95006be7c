"""A token, and what to try next when GitHub turns it away."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

LAG_SECONDS = 10  # until all of GitHub's servers know a new token


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    expires: float = 0  # by GitHub's clock
    repository: dict[str, Any] = field(default_factory=dict)  # as it is named now, whatever renames there have been
    minted: float | None = None  # by the monotonic clock

    @property
    def is_new(self) -> bool:
        return self.minted is not None and time.monotonic() < self.minted + LAG_SECONDS


Credential = Callable[[bool], Awaitable[Token]]  # the argument: GitHub refused the last one


async def tries(credential: Credential) -> AsyncIterator[Token]:
    """The same token while it is new, since another would lag too. After that, one replacement."""
    for was_refused in (False, True):
        yield (token := await credential(was_refused))
        while token.is_new:
            await asyncio.sleep(1)
            yield token
