"""Installing the App anew gives the installation a new id. Cowhand goes on knowing it by its first.

So sessions, notes and caps outlast a reinstallation, and nothing outside this file has to know of one.
"""

from dataclasses import dataclass

from sqlalchemy import Connection, select

from bot.forge.github.client import Client
from cowhand.events import Json
from cowhand.store import facts, schema
from cowhand.store.database import Database
from cowhand.store.log import SHARED_POOL
from cowhand.store.schema import sessions

PREFIX = "installation/"


@dataclass(frozen=True)
class Known:
    first: int
    account: int


class Installations:
    def __init__(self, database: Database, api: Client) -> None:
        self._database = database
        self._api = api
        self._known: dict[int, Known] = {}  # by GitHub's id

    async def list(self) -> list[Json]:
        """As GitHub has them now."""
        listed = [each async for each in self._api.getiter("/app/installations?per_page=100")]
        if any(each["id"] not in self._known for each in listed):
            self._known = await self._database.write(lambda connection: _register(connection, listed))
        return listed

    async def first_id(self, github_id: int) -> int:
        if github_id not in self._known:
            self._known = await self._database.read(_read)
        if github_id not in self._known:
            await self.list()
        known = self._known.get(github_id)
        return known.first if known else github_id

    def current_id(self, first_id: int) -> int:
        return max((github_id for github_id, known in self._known.items() if known.first == first_id), default=first_id)


def _read(connection: Connection) -> dict[int, Known]:
    rows = connection.execute(select(schema.facts).where(schema.facts.c.name.startswith(PREFIX)))
    return {int(row.name.removeprefix(PREFIX)): Known(*map(int, row.value.split())) for row in rows}


def _register(connection: Connection, installations: list[Json]) -> dict[int, Known]:
    known = _read(connection)
    first_by_account = {each.account: each.first for each in known.values()}
    taken = {*known, *(each["id"] for each in installations)}
    for installation in [each for each in installations if each["id"] not in known]:
        account = installation["account"]["id"]
        first = first_by_account.get(account) or _named_by_sessions(connection, installation, taken)
        facts.settle(connection, f"{PREFIX}{installation['id']}", f"{first} {account}")
    return _read(connection)


def _named_by_sessions(connection: Connection, installation: Json, taken: set[int]) -> int:
    """Release 0.1.0 recorded no installations, so its sessions are the only trace of an earlier one."""
    owner = installation["account"].get("login") or ""
    is_the_owners = sessions.c.name.istartswith(f"{owner}/", autoescape=True)
    latest = select(sessions.c.repository).where(is_the_owners, sessions.c.pool == SHARED_POOL)
    key = connection.scalar(latest.order_by(sessions.c.created_at.desc()).limit(1))
    earlier = int(key.partition("/")[0]) if key else None
    return earlier if earlier and earlier not in taken else int(installation["id"])
