"""What a timeline shows, live and reloaded."""

import random
import re
import time
from functools import partial
from types import SimpleNamespace

import pytest

from bot.web.pages.colours import in_colour
from bot.web.pages.render import fragment
from bot.web.pages.timeline import Timeline, read_page
from cowhand import events as e
from cowhand.store.database import open_database
from cowhand.store.log import append, create_session
from tests.life_cycle.samples import CONFIGURED, CREATED


def random_log(chance):
    """Replies of several calls that end in any order, with turns cut short and results that a retry collects."""
    events, left = [], []
    for reply in range(chance.randint(1, 8)):
        events += [e.ToolResult(tool_use_id=each.id, content="late") for each in left if chance.random() < 0.5]
        events.append(e.AgentMessage(content=[{"type": "text", "text": f"Reply {reply}"}], stop_reason="", read=0))
        calls = [
            e.ToolUse(id=f"{reply}-{n}", name="bash", input={"command": f"c{n}"}) for n in range(chance.randint(0, 4))
        ]
        events += calls
        chance.shuffle(calls)
        left = calls[: chance.choice([0, 0, 0, 1, 2])]
        for call in calls[len(left) :]:
            events += [e.Downloaded(method="GET", url="u") for _ in range(chance.choice([0, 0, 1, 30]))]
            events.append(e.ToolResult(tool_use_id=call.id, content=f"result of {call.id};"))
        if left or chance.random() < 0.2:
            events += [e.StatusIdle(stop_reason="error"), e.UserMessage(author="maintainer", text="Again")]
    return events


def as_items(rows):
    html = fragment("rows", rows=rows, session=SimpleNamespace(id="id"))
    return dict(re.findall(r'<li id="(event-\d+)">(.*?)</li>', html, re.DOTALL))


def compare(connection, seed):
    chance, session_id = random.Random(seed), f"session{seed}"
    create_session(connection, session_id, CREATED, CONFIGURED)
    end = append(connection, session_id, events := random_log(chance)) + 1

    loaded = chance.randint(3, end)
    rows, resume = read_page(connection, session_id, 1, loaded, loaded)
    live, stream = as_items(rows), Timeline(session_id, resume)
    while loaded < end:
        loaded = min(end, loaded + chance.randint(1, 20))
        live |= as_items(stream.read(connection, loaded))
        if chance.random() < 0.3:  # the connection breaks
            stream = Timeline(session_id, stream.resume)
    reloaded = as_items(read_page(connection, session_id, 1, end, end)[0])
    assert list(live.items()) == list(reloaded.items()), seed

    size = chance.randint(2, 40)
    pages = [read_page(connection, session_id, at, min(end, at + size), end)[0] for at in range(1, end, size)]
    assert [item for page in pages for item in as_items(page).items()] == list(reloaded.items()), seed
    for result in [each for each in events if isinstance(each, e.ToolResult) and each.content != "late"]:
        assert "".join(reloaded.values()).count(result.content) == 1


async def test_the_live_timeline_equals_the_reloaded_one_and_its_pages(tmp_path):
    async with open_database(f"sqlite:///{tmp_path}/log.db") as database:
        for seed in range(40):
            await database.write(partial(compare, seed=seed))


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("\x1b[1;31m<b>\x1b[0m ok", '<span class="bad bold">&lt;b&gt;</span> ok'),
        ("\x1b[92mone\ntwo\x1b[m", '<span class="good">one</span>\n<span class="good">two</span>'),
        ("10%\r100%\r\ndone\r", "100%\ndone"),
        ("\x1b]8;;javascript:x\x1b\\link\x1b]8;;\x07\x1b[2K", "link"),
        ("\x1b[8mnot hidden", '<span class="">not hidden</span>'),
        ("\x1b[" + "9" * 5000 + "mhuge", "huge"),
    ],
)
def test_output_is_shown_in_its_colours_and_stays_text(output, shown):
    assert in_colour(output) == shown


def test_no_output_is_slow_to_colour():
    began = time.process_time()
    for piece in ("\x1b]", "\x1b[", "\r", "\x1b[31mx", "\x1b[38;2;999;1;1mx"):
        in_colour(piece * (6000 // len(piece)) + "x")
    assert time.process_time() - began < 1
