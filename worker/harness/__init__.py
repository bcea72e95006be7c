"""A harness loops a model over a session. It keeps no state of its own: any worker may run it next."""

from functools import cache
from importlib.metadata import entry_points
from typing import Protocol

from cowhand.errors import Failure
from worker.hands import Hands
from worker.session import LeasedSession


class Harness(Protocol):
    async def run(self, session: LeasedSession, hands: Hands) -> None:
        """Carry on from wherever the log ends, and return once the input in it has been dealt with."""


@cache
def find_harness(name: str) -> Harness:
    installed = entry_points(group="cowhand.harnesses")
    if name not in installed.names:
        choices = ", ".join(sorted(installed.names))
        raise Failure("harness", f"No harness is called {name}.", f"Set `harness` to one of: {choices}.")
    harness: Harness = installed[name].load()()
    return harness
