"""A package of its own adds a harness and a hand."""

import sys
from datetime import UTC, datetime
from pathlib import Path

from cowhand.testing.model import call, say
from tests.deployments import Processes
from tests.world import FILES, run

PLUGIN = Path(__file__).parents[2] / "examples" / "plugin"


async def test_the_example_plugin_adds_a_harness_and_a_hand(start, tmp_path, monkeypatch):
    assert sum(len(path.read_text().splitlines()) for path in PLUGIN.glob("*.*") if path.is_file()) < 50
    install = ("install", "--no-index", "--no-build-isolation", "--target", tmp_path / "site", PLUGIN)
    code, output = await run(sys.executable, "-m", "pip", *install)
    assert code == 0, output
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    config = {".github/cowhand.yml": "harness: careful\nhands: [clock]\n"}
    world = await start(files=FILES | config, deployment=Processes)
    plain = await world.add_repository("acme/plain")

    issue = await world.work(call("now"), say("It is late."), say("I checked: it is late."))

    (told,) = await world.results(issue)
    assert abs((datetime.now(UTC) - datetime.fromisoformat(told)).total_seconds()) < 240
    assert "Check your work" in world.model.requests[2].last_text
    assert "I checked" in await world.status(issue)

    await world.work(say("Hello."), repo=plain)
    assert len(world.model.requests) == 4 and "now" not in world.model.requests[3].tool_names
