"""The log and its leases, on both databases."""

import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import update
from sqlalchemy.exc import OperationalError

from cowhand import events as e
from cowhand.config.grant import Grant, Repository
from cowhand.config.repository import Config
from cowhand.errors import Misconfigured
from cowhand.store import database as databases
from cowhand.store import leases
from cowhand.store.database import open_database
from cowhand.store.log import SHARED_POOL, LeaseLost, Log, append, create_session, new_session_id
from cowhand.store.schema import metadata, sessions
from tests.services import Postgres


@pytest.fixture(params=["sqlite", "postgresql"])
def address(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/log.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
async def log(address):
    async with open_database(address) as database:
        yield Log(database)


def message(text="Go"):
    return e.UserMessage(author="maintainer", text=text)


async def new_session(log, name="acme/widgets"):
    """It has three events, and is due."""
    session_id, repository = new_session_id(), Repository(name=name, url=name, default_branch="main")
    created = e.SessionCreated(title="Title", author=e.Author(name="Name", email="name@example.com"))
    configured = e.SessionConfigured(grant=Grant(repositories=[repository], branch="b", base="main"), config=Config())
    await log.database.write(lambda c: create_session(c, session_id, created, configured))
    await log.emit_event(session_id, message())
    return session_id


async def claim(log, session_id, seconds=60, most=8):
    return await log.database.write(lambda c: leases.claim(c, session_id, SHARED_POOL, seconds, most))


async def test_writers_that_race_leave_no_gap_and_log_each_key_once(log, address):
    session, dice = await new_session(log), random.Random(1)

    def append_and_fail(connection):
        append(connection, session, [e.Notice(text="never")])
        raise ZeroDivisionError

    async with open_database(address) as second:
        logs = [log, Log(second)]
        batches = [[e.Notice(text=f"{n} \0 é")] + [e.Charge(cost=1) for _ in range(n % 3)] for n in range(60)]
        writes = [dice.choice(logs).emit_event(session, *batch) for batch in batches]
        writes += [dice.choice(logs).emit_event(session, message(f"{n % 10}"), key=f"k{n % 10}") for n in range(40)]
        writes += [dice.choice(logs).database.write(append_and_fail) for _ in range(10)]
        dice.shuffle(writes)
        outcomes = await asyncio.gather(*writes, return_exceptions=True)

    events, stored = await log.get_events(session), await log.get_session(session)
    assert [type(each) for each in outcomes if isinstance(each, Exception)] == [ZeroDivisionError] * 10
    assert outcomes.count(None) == 30
    assert [event.position for event in events] == list(range(1, 134))
    assert (stored.position, stored.cost) == (133, 60)
    for batch in batches:
        assert await log.get_events(session, batch[0].position, batch[0].position + len(batch)) == batch


async def test_one_claim_wins_and_a_successor_fences_it(log):
    session = await new_session(log)
    (old,) = filter(None, await asyncio.gather(*(claim(log, session) for _ in range(8))))
    authenticate = partial(leases.authenticate, token=old.token)
    assert (await log.database.read(authenticate)).id == session
    assert await log.database.read(partial(leases.authenticate, token=f"{session}.guess")) is None

    await log.database.write(lambda c: c.execute(update(sessions).values(lease_until=time.time() - 1)))
    assert await log.database.read(authenticate) is None
    new = await claim(log, session)

    with pytest.raises(LeaseLost):
        await log.emit_event(session, e.Notice(text="late"), epoch=old.epoch)
    with pytest.raises(LeaseLost):
        await log.database.write(lambda c: leases.hold(c, old))
    await log.database.write(lambda c: leases.release(c, old, wake_at=None))
    assert await log.database.write(lambda c: leases.renew(c, [old, new], 60)) == {new: 3}
    assert await log.database.read(authenticate) is None
    assert await log.emit_event(session, e.Notice(text="in time"), epoch=new.epoch) == 4


async def test_input_that_races_a_release_is_never_left_unread(log):
    async def race(session):
        lease = await claim(log, session, most=100)

        def release_unless_unread(connection):
            if leases.hold(connection, lease) == 3:
                leases.release(connection, lease, wake_at=None)

        both = [log.database.write(release_unless_unread), log.emit_event(session, message())]
        await asyncio.gather(*random.Random(session).sample(both, 2))

    racers = [await new_session(log) for _ in range(30)]
    await asyncio.gather(*map(race, racers))

    awake = sessions.select().where(sessions.c.wake_at <= time.time())
    assert len(await log.database.read(lambda c: c.execute(awake).all())) == 30


async def test_a_repository_keeps_to_its_share_and_the_least_served_comes_first(log):
    busy = [await new_session(log, "acme/busy") for _ in range(12)]
    calm = await new_session(log, "acme/calm")

    assert await log.database.read(lambda c: leases.due(c, SHARED_POOL, 3)) == [busy[0], calm, *busy[1:3]]
    assert sum(map(bool, await asyncio.gather(*(claim(log, each, most=3) for each in busy)))) == 3
    assert await log.database.read(lambda c: leases.due(c, SHARED_POOL, 3)) == [calm]


async def test_processes_that_start_together_make_the_schema_once_and_a_newer_one_is_refused(address):
    async def differences():
        async with open_database(address) as database:
            return await database.read(lambda c: compare_metadata(MigrationContext.configure(c), metadata))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: asyncio.run(differences()), range(4))) == [[]] * 4

    async with open_database(address) as database:
        await database.write(lambda c: c.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Misconfigured, match=r"schema 9999.*Upgrade Cowhand"):
        await differences()


async def test_a_restart_of_postgresql_fails_no_write_and_an_outage_is_reported(monkeypatch):
    with Postgres() as server:
        async with open_database(server.new_database()) as database:
            log = Log(database)
            session = await new_session(log)
            await asyncio.gather(*(log.get_session(session) for _ in range(20)))  # fills the pool

            monkeypatch.setattr(databases, "PATIENCE_SECONDS", 60)
            server.stop()
            writes = asyncio.gather(*(log.emit_event(session, e.Notice(text="")) for _ in range(20)))
            await asyncio.to_thread(server.start)
            assert sorted(await writes) == list(range(4, 24))

        monkeypatch.setattr(databases, "PATIENCE_SECONDS", 0.1)
        with pytest.raises(Misconfigured, match=r"COWHAND_DATABASE_URL\) failed"):
            async with open_database(server.new_database()) as database:
                server.stop()
                with pytest.raises(OperationalError):
                    await Log(database).get_session(session)
                await new_session(Log(database))
        server.start()
