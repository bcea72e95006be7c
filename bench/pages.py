"""How quick the dashboard is with 100,000 sessions and a log of 20,000 events: python -m bench.pages"""

import asyncio
import logging
import statistics
import tempfile
import time
from pathlib import Path

import structlog
from sqlalchemy import insert, select, update

from cowhand import events as e
from cowhand.log import append
from cowhand.schema import charges, sessions
from cowhand.testing.model import say
from tests.visitors import visiting
from tests.world import open_world

SESSIONS, CALLS, RUNS = 100_000, 10_000, 7


def fill(connection, session):
    row = connection.execute(select(sessions).where(sessions.c.id == session.id)).one()._asdict() | {"report": None}
    for first in range(0, SESSIONS, 5000):
        ages = {f"{number:012x}": time.time() - number * 300 for number in range(first, first + 5000)}
        connection.execute(insert(sessions), [row | {"id": name, "created_at": at} for name, at in ages.items()])
        days = {name: time.strftime("%Y-%m-%d", time.gmtime(at)) for name, at in ages.items()}
        spent = [{"day": day, "session_id": name, "person": "maintainer", "dollars": 1} for name, day in days.items()]
        connection.execute(insert(charges), spent)
    for number in range(CALLS):
        call = e.ToolUse(id=str(number), name="bash", input={"command": "make test"})
        output = "a line of output\n" * (120_000 if number % 500 == 499 else 120)
        append(connection, session.id, [call, e.ToolResult(tool_use_id=call.id, content=output, seconds=1)])
    connection.execute(update(sessions).where(sessions.c.id == session.id).values(mirrored=sessions.c.position))


async def main(root):
    async with open_world(root) as world:
        await world.restart(client_id=world.github.client_id, client_secret=world.github.client_secret)
        session = await world.session(await world.work(say("Hello.")))
        await world.log.database.write(lambda connection: fill(connection, session))
        async with visiting(world, "operator") as operator, visiting(world, "maintainer") as writer:
            for path in ("/", "/?outcome=merged", "/spend", "/spend?days=90", f"/sessions/{session.id}"):
                for name, visitor in (("operator", operator), ("writer", writer)):
                    times = []
                    for _ in range(RUNS):
                        began = time.perf_counter()
                        size = len(await visitor.page(path))
                        times.append(time.perf_counter() - began)
                    print(f"{path:24} {name:9} {statistics.median(times) * 1000:5.0f} ms {size / 1000:5.0f} kB")


if __name__ == "__main__":
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(main(Path(directory)))
