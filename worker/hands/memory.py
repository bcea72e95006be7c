from sqlalchemy import Connection

from cowhand import events as e
from cowhand.errors import ToolError
from cowhand.store import memory
from cowhand.store.log import read_session
from cowhand.tools import Memory
from worker.hands.base import Hand


class MemoryHand(Hand):
    tools = (Memory,)

    async def execute(self, name: str, input: e.Json) -> str:
        call = Memory.parse(input)
        return await self.session.write(lambda connection: self._run(connection, call))

    def _run(self, connection: Connection, call: Memory) -> str:
        state = read_session(connection, self.session.id).state
        repository, path = state.repository, memory.note_path(call.path)
        notes = memory.read_notes(connection, repository.key)
        if call.command == "view" and not path:
            return "\n".join(notes) or "There are no notes yet."
        if call.command != "view" and (state.read_outsider or not repository.writable):
            why = "has read an outsider's text" if state.read_outsider else "only reads"
            raise ToolError(f"This session {why}, so it cannot change notes that later sessions trust.")
        if call.command != "create" and path not in notes:
            raise ToolError(f"There is no note called {path}.")
        match call.command:
            case "view":
                return notes[path]
            case "delete":
                memory.delete_note(connection, repository.key, path)
                return "Deleted."
            case "str_replace" if notes[path].count(call.old_str) != 1:
                raise ToolError("old_str must occur exactly once in the note.")
        text = call.file_text if call.command == "create" else notes[path].replace(call.old_str, call.new_str)
        memory.write_note(connection, repository.key, repository.name, path, text)
        return "Saved."
