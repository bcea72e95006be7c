"""Lengthens a resting session's log without running it."""

from cowhand import events as e
from cowhand.store.log import append, read_session

STEPS_PER_WINDOW = 200


def lengthen(connection, session_id, events):
    """Adds about that many events, compacted as a long session's are, and ending in a full window."""
    for window in range(round(events / (3 * STEPS_PER_WINDOW + 1))):
        position = read_session(connection, session_id).position
        new = [e.ContextCompacted(method="summary", text="A summary.", read=position)]
        for step in range(STEPS_PER_WINDOW):
            call = {"id": f"toolu_{window}_{step}", "name": "bash", "input": {"command": f"cat file{step}"}}
            content, read = [{"type": "tool_use", **call}], position + len(new)
            new += [
                e.AgentMessage(content=content, stop_reason="tool_use", read=read),
                e.ToolUse(**call),
                e.ToolResult(tool_use_id=call["id"], content=f"line of file {step}\n" * 60),
            ]
        append(connection, session_id, new)
