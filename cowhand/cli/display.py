"""A session's timeline in a terminal."""

import sys
import textwrap
import time

import click

from cowhand import events as e
from cowhand.cli.sentences import ENDINGS
from cowhand.session.timeline import full_text, gist, one_line, printable
from cowhand.store.log import Log
from cowhand.telemetry import CLEAR_LINE
from cowhand.tools import Bash, Editor

COLOURS = {"user": "cyan", "system": "cyan", "git": "green", "github": "green", "sandbox": "yellow"}
RESULT_LINES = 6
# The events that a person who watches is told of, and in what words.
WORDS: dict[type[e.Event], str] = {
    e.UserMessage: "Request",
    e.SystemMessage: "News",
    e.AgentMessage: "Cowhand",
    e.QuestionAsked: "Question",
    e.ToolUse: "Runs",
    e.ToolResult: "",
    e.SandboxStarted: "Sandbox",
    e.HostBlocked: "Blocked",
    e.Pushed: "Pushed",
    e.PushHeld: "Push held",
    e.PushRefused: "Push refused",
    e.PullChanged: "Pull request",
    e.Proved: "Proof",
    e.Verified: "Verified",
    e.StatusRescheduled: "Waiting",
    e.SessionError: "Failed",
    e.StatusIdle: "Session",
}


def show(event: e.Event, full: bool = False) -> None:
    """As the log has it, with its position and type."""
    if (text := _text(event, full)) or not isinstance(event, e.AgentMessage):
        moment = f"{event.position:>4} {time.strftime('%H:%M:%S', time.localtime(event.at))}"
        _echo(event, f"{click.style(moment, dim=True)} ", f"{event.type:<24}", text)


def tell(event: e.Event) -> None:
    """In a person's words on a terminal. A program that reads the output gets the log's own."""
    if not sys.stdout.isatty():
        show(event)
    elif type(event) in WORDS and (text := _in_words(event)):
        _echo(event, CLEAR_LINE, f"{WORDS[type(event)]:>12}", text)


def _in_words(event: e.Event) -> str:
    match event:
        case e.StatusIdle():
            return f"It {ENDINGS[event.stop_reason]}. {event.detail}"
        case e.QuestionAsked():
            return event.question
        case e.HostBlocked():
            return event.host
        case e.PushRefused():
            return event.reason
        case e.Verified():
            return "\n".join(f"{check.name}: {check.outcome}" for check in event.checks)
        case e.ToolUse():
            return one_line(gist(event).replace(Editor.name, "editor:").removeprefix(f"{Bash.name} "))
    return _text(event)


def _echo(event: e.Event, prefix: str, label: str, text: str) -> None:
    is_bad = isinstance(event, e.SessionError) or getattr(event, "is_error", False)
    head = prefix + click.style(label, fg="red" if is_bad else COLOURS.get(event.type.partition(".")[0]))
    margin = " " * (len(click.unstyle(head.removeprefix(CLEAR_LINE))) + 1)
    click.echo(f"{head} {textwrap.indent(printable(text), margin).lstrip()}")


def _text(event: e.Event, full: bool = False) -> str:
    if full:
        return full_text(event)
    if isinstance(event, e.ToolResult):
        lines = click.unstyle(event.content[-4000:]).strip().splitlines()
        shown = ["…", *lines[-RESULT_LINES:]] if len(lines) > RESULT_LINES else lines
        return "\n".join(line[:140] for line in shown)
    return gist(event) if isinstance(event, e.AgentMessage) else one_line(gist(event))


async def show_turn(log: Log, session_id: str, start: int = 1) -> e.StatusIdle:
    """Shows events as they come, until the session rests."""
    async for event in log.follow(session_id, start):
        tell(event)
        if isinstance(event, e.StatusIdle):
            return event
    raise AssertionError("a log has no end")
