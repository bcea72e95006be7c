from collections.abc import Awaitable
from dataclasses import dataclass

from cowhand.errors import Misconfigured


@dataclass(frozen=True)
class Finding:
    name: str
    text: str  # what was found or, if it is not well, the remedy
    is_well: bool = True


async def examine(name: str, check: Awaitable[str]) -> Finding:
    """A check returns what it found, or raises Misconfigured with the remedy."""
    try:
        return Finding(name, await check)
    except Misconfigured as error:
        return Finding(name, str(error), is_well=False)
