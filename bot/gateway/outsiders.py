"""The outsider rule: a session that has read an outsider's text is marked for good."""

from cowhand import events as e
from cowhand.store.log import Log, Session


async def note_outsider(log: Log, session: Session, source: str) -> None:
    """Call before an outsider's text is handed over."""
    if not session.state.read_outsider:
        await log.emit_event(session.id, e.OutsiderRead(source=source), epoch=session.epoch)
