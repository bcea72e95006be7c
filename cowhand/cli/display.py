"""A session's timeline in a terminal."""

import textwrap
import time

import click

from cowhand import events as e
from cowhand.session.timeline import full_text, gist, one_line, printable
from cowhand.store.log import Log

COLOURS = {"user": "cyan", "system": "cyan", "git": "green", "github": "green", "sandbox": "yellow"}
RESULT_LINES = 6


def show(event: e.Event, full: bool = False) -> None:
    if full:
        text = full_text(event)
    elif isinstance(event, e.ToolResult):
        lines = event.content[-4000:].strip().splitlines()
        text = "\n".join(line[:140] for line in ["…"] * (len(lines) > RESULT_LINES) + lines[-RESULT_LINES:])
    else:
        text = gist(event) if isinstance(event, e.AgentMessage) else one_line(gist(event))
    if isinstance(event, e.AgentMessage) and not text:
        return
    is_bad = isinstance(event, e.SessionError) or getattr(event, "is_error", False)
    name = click.style(f"{event.type:<24}", fg="red" if is_bad else COLOURS.get(event.type.partition(".")[0]))
    moment = click.style(f"{event.position:>4} {time.strftime('%H:%M:%S', time.localtime(event.at))}", dim=True)
    click.echo(f"{moment} {name} {textwrap.indent(printable(text), ' ' * 39).lstrip()}")


async def show_turn(log: Log, session_id: str, start: int = 1) -> e.StatusIdle:
    """Shows events as they come, until the session rests."""
    async for event in log.follow(session_id, start):
        show(event)
        if isinstance(event, e.StatusIdle):
            return event
    raise AssertionError("a log has no end")
