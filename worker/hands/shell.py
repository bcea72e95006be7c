"""`bash` and the editor, in the session's sandbox."""

from collections.abc import Awaitable, Callable
from functools import partial

from cowhand import events as e
from cowhand.errors import ToolError
from cowhand.telemetry import record_error
from cowhand.tools import Bash, Editor
from worker.hands.base import OUTCOME_UNKNOWN, Hand, current_call
from worker.sandbox.link import CommandResult, OutcomeUnknown
from worker.sandbox.provider import SandboxGone
from worker.session import LeasedSession
from worker.workspace.sandbox import Sandbox
from worker.workspace.verify import verify
from worker.workspace.workspace import Workspace

GONE = (
    "Outcome unknown: the sandbox died or became unreachable. Your next call gets a new one, restored from "
    "the last checkpoint."
)


class ShellHand(Hand):
    tools = (Bash, Editor)

    def __init__(self, session: LeasedSession) -> None:
        super().__init__(session)
        self.workspace = Workspace(session)

    async def execute(self, name: str, input: e.Json) -> str:
        if name == Bash.name:
            return await self._in_sandbox(partial(self._bash, Bash.parse(input)))
        return await self._in_sandbox(partial(self._edit, Editor.parse(input)))

    async def _bash(self, call: Bash, sandbox: Sandbox) -> str:
        return self._report(await sandbox.run(call.command, call_id=current_call.get().id, timeout=call.timeout))

    async def _edit(self, call: Editor, sandbox: Sandbox) -> str:
        arguments = call.model_dump(exclude_none=True)
        result = await sandbox.link.edit(arguments, call_id=current_call.get().id, cwd=sandbox.directory)
        if result.is_error:
            raise ToolError(result.text)
        return result.text

    async def collect(self, name: str, input: e.Json) -> str:
        # The resident knows a call by its id, so sending it again is safe, but only to the same resident.
        state = self.session.state
        if state.latest.get(e.SandboxLost.type, 0) > current_call.get().position:
            raise ToolError(GONE)
        if self.workspace.name in state.sandboxes and not await self.workspace.reconnect():
            raise ToolError(GONE)
        return await self.execute(name, input)

    async def push(self, name: str | None) -> str:
        repository = self.session.state.grant.find(name)
        if repository is None or not repository.writable:
            raise ToolError(f"This session cannot push to {name or 'this repository'}.")

        async def push(sandbox: Sandbox) -> str:
            result = await sandbox.script("push", repository)
            if result.exit_code:
                raise ToolError(f"The push failed, so no pull request was opened.\n{result.output}")
            return result.output

        return await self._in_sandbox(push)

    async def _in_sandbox(self, use: Callable[[Sandbox], Awaitable[str]]) -> str:
        call, workspace = current_call.get(), self.workspace
        sandbox = await workspace.open(call)
        try:
            return workspace.with_notes(await use(sandbox))
        except SandboxGone as error:
            record_error("sandbox", error)
            await workspace.lose()
            raise ToolError(GONE) from error
        except OutcomeUnknown as error:
            raise ToolError(OUTCOME_UNKNOWN) from error
        except ToolError as error:
            raise ToolError(workspace.with_notes(str(error))) from error
        finally:
            workspace.touched_by(call)

    def _report(self, result: CommandResult) -> str:
        settings = self.session.settings
        remarks = {
            f"exit code {result.exit_code}": result.exit_code != 0,
            "timed out and killed": result.timed_out,
            "interrupted": result.interrupted,
            f"out of memory: killed at the limit of {settings.sandbox_memory_mb} MB": result.out_of_memory,
            f"out of disk: the limit is {settings.sandbox_disk_mb} MB": result.out_of_disk,
        }
        said = "; ".join(remark for remark, applies in remarks.items() if applies)
        return f"{result.output.rstrip()}\n[{said}]".lstrip("\n") if said else result.output

    async def interrupt(self) -> None:
        await self.workspace.interrupt()

    async def finish(self) -> None:
        await self.session.catch_up()
        await verify(self.session)

    async def rest(self) -> None:
        await self.workspace.rest()

    async def close(self) -> None:
        await self.workspace.close()
