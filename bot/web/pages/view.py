"""The sessions that a list or a report may draw on: those that its reader could open."""

from dataclasses import dataclass
from functools import lru_cache

from sqlalchemy import ColumnElement, true

from cowhand.session.privacy import Audience, audience_of
from cowhand.store.log import Session


@lru_cache(100_000)
def read_audience(stored: str) -> Audience:
    return Audience.model_validate_json(stored)


@dataclass(frozen=True)
class View:
    repositories: dict[str, str]  # names by key, in order
    repository: str  # the key of the one that is chosen, if any
    audiences: frozenset[str] | None  # None: all

    def covers(self, audience: ColumnElement[str]) -> ColumnElement[bool]:
        return true() if self.audiences is None else audience.in_(self.audiences)

    def shows(self, session: Session) -> bool:
        """A session's audience may have narrowed since a query chose it."""
        return self.audiences is None or audience_of(session.state).model_dump_json() in self.audiences
