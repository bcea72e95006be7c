"""What the model saw, rebuilt from the log."""

from cowhand import events as e
from cowhand.errors import ToolError
from cowhand.store.log import Log
from worker.models.context import Context


async def seen_at(log: Log, session_id: str, position: int) -> e.Json:
    """The request that the reply at `position` answered, or else the one that would follow `position`."""
    for event in await log.get_events(session_id, position, position + 1):
        position = event.read if isinstance(event, e.AgentMessage) else position
        break
    else:
        raise ToolError(f"The log has no position {position}.")
    marks = await log.get_events(session_id, 1, position + 1, [e.AgentPrompt, e.ContextCompacted])
    if not marks:
        raise ToolError(f"The model had not been asked anything by position {position}.")
    context = await Context.load(log, session_id, {each.type: each.position for each in marks}, position)
    return {"system": context.prompt.system, "tools": context.prompt.tools, "messages": context.request()}
