"""python -m bench [ROW ...]: every row of docs/performance.md, or those named, in one run."""

import asyncio
import logging
import sys

from bench import latency, load, wide
from bench.rig import SHARED
from cowhand.telemetry import configure_logging
from tests.services import TEST_IMAGE, has_docker

BESIDE_PEERS = (latency.first_request, latency.steps, load.running_sessions)
OTHERS = (latency.first_command, load.idle_sessions, load.deliveries, load.clone, load.command_line, wide.wide)
ROWS = {row.__name__: row for row in (*BESIDE_PEERS, *OTHERS)}


async def main(rows):
    peer = await latency.peers() if set(rows) & set(BESIDE_PEERS) else None
    for row in rows:
        await row(peer)


if unknown := set(sys.argv[1:]) - set(ROWS):
    sys.exit(f"No row is called {', '.join(unknown)}. The rows: {', '.join(ROWS)}.")
chosen = [ROWS[name] for name in sys.argv[1:] or ROWS]
if not has_docker():
    sys.exit(f"The benchmark needs a Docker engine with the image {TEST_IMAGE}. `make bench` starts one if it may.")
if set(chosen) & set(BESIDE_PEERS) and not (SHARED / "bench").is_dir():
    sys.exit(
        f"The peers' runner, ../shared/bench, is absent. These rows need none: {' '.join(r.__name__ for r in OTHERS)}"
    )
configure_logging(logging.ERROR)
asyncio.run(main(chosen))
