"""A slice of a log, as the rows of a timeline."""

from dataclasses import dataclass

from sqlalchemy import Connection

from cowhand import events as e
from cowhand.session.timeline import full_text
from cowhand.store.log import read_events

PAGE = 150
AT_ONCE = 25  # an event can hold megabytes
LONGEST_OUTPUT = 6_000
LONGEST_MESSAGE = 20_000


@dataclass
class Row:
    event: e.Event
    text: str
    result: "Row | None" = None
    is_cut: bool = False
    was_left: bool = False  # a call whose turn ended first


def _row(event: e.Event) -> Row:
    text, longest = full_text(event), LONGEST_OUTPUT
    match event:
        case e.UserMessage():
            text, longest = event.summary or event.text, LONGEST_MESSAGE
        case e.AgentMessage():
            longest = LONGEST_MESSAGE
        case e.ToolUse():
            text = text.partition("\n")[2].removeprefix("command: ")
        case e.Verified():
            text = "\n".join([*(f"{check.name}: {check.outcome}" for check in event.checks), event.output]).strip()
        case e.PushRefused():
            text = event.reason
        case e.ToolResult():
            event.content = ""
    if len(text) <= longest:
        return Row(event, text)
    gap = f"\n[… {len(text) - longest:,} characters …]\n"
    return Row(event, text[: longest // 2] + gap + text[-longest // 2 :], is_cut=True)


def read_rows(connection: Connection, session_id: str, start: int, stop: int) -> tuple[list[Row], int]:
    """Each result is folded into its call. Also returns where to read on from: the first call that lacks one."""
    rows: list[Row] = []
    waiting: dict[str, Row] = {}
    for first in range(start, stop, AT_ONCE):
        for event in read_events(connection, session_id, first, min(stop, first + AT_ONCE)):
            row = _row(event)
            if isinstance(event, e.ToolResult) and (call := waiting.pop(event.tool_use_id, None)):
                call.result = row
                continue
            rows.append(row)
            if isinstance(event, e.ToolUse):
                waiting[event.id] = row
            while waiting and isinstance(event, e.StatusIdle):
                waiting.popitem()[1].was_left = True
    recent = [row.event.position for row in waiting.values() if row.event.position > stop - PAGE // 2]
    return rows, min(recent, default=stop)
