"""Saves a repository's unpushed work out of a sandbox and puts it back. bundler.py does the work inside."""

import contextlib
import secrets
import shlex
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from worker.sandbox import launch
from worker.sandbox.inside import bundler
from worker.sandbox.link import CommandResult, Link
from worker.sandbox.provider import SandboxError

BUNDLER = Path(bundler.__file__).read_text(encoding="utf-8")
ATTEMPTS = 3  # the agent's next command may change files under a capture, or kill it


@dataclass(frozen=True)
class Checkpoint:
    fingerprint: str
    bundle: bytes
    left_out: tuple[str, ...] = ()  # files and nested repositories that could not be read


class CheckpointTooLarge(SandboxError):
    """Pass `fingerprint` as `unless` to try again only once something has changed."""

    def __init__(self, message: str, fingerprint: str = "") -> None:
        super().__init__(message)
        self.fingerprint = fingerprint


class RestoreIncomplete(SandboxError):
    """Everything is back except the work in the nested repositories that the text names."""


class Report(BaseModel):
    fingerprint: str = Field("", pattern=r"^[0-9a-f]{0,64}$")
    largest: list[tuple[str, int]] | None = Field(None, max_length=bundler.NAMED)
    left_out: tuple[str, ...] = Field((), max_length=bundler.NAMED)


async def capture(
    link: Link, directory: str, default_branch: str, *, unless: str | None, limit: int
) -> Checkpoint | None:
    """The repository's state, or None if its fingerprint is still `unless`."""
    path = scratch_path()
    command = "nice=$(command -v nice); $nice " + invocation(
        "capture", directory, path, default_branch, unless or "", str(limit)
    )
    for _ in range(ATTEMPTS):
        result = await link.run(command)
        if result.exit_code == 0 or result.timed_out:
            break
    if result.exit_code == 0 and not result.output:
        return None
    try:
        report = read_report(result, f"take a checkpoint of {directory}")
        if report.largest is not None:
            largest = ", ".join(f"{name[:300]} ({size:,} bytes)" for name, size in report.largest)
            raise CheckpointTooLarge(
                f"The unpushed work is over the checkpoint limit of {limit:,} bytes. Its largest files are: "
                f"{largest}. Delete them, or keep them out of commits and add them to .gitignore.",
                report.fingerprint,
            )
        return Checkpoint(report.fingerprint, await link.read_file(f"{path}/bundle", limit), report.left_out)
    finally:
        with contextlib.suppress(SandboxError):
            await link.run(f"rm -rf {path}")


async def restore(link: Link, directory: str, bundle: bytes) -> None:
    """Bring a fresh clone, whose default branch is no older than it was, to the checkpoint's state."""
    path = scratch_path()
    await link.write_file(path, bundle)
    result = await link.run(f"trap 'rm -f {path}' EXIT; " + invocation("restore", directory, path))
    if left_out := read_report(result, f"restore the checkpoint into {directory}").left_out:
        raise RestoreIncomplete(f"Restored all but the work in: {'; '.join(left_out)}")


def scratch_path() -> str:
    return f"/tmp/.cowhand-{secrets.token_hex(8)}"


def invocation(*arguments: str) -> str:
    return f"{shlex.join(['python3', *launch.PYTHON_FLAGS, '-', *arguments])} <<'BUNDLER'\n{BUNDLER}BUNDLER"


def read_report(result: CommandResult, aim: str) -> Report:
    if result.exit_code == 0:
        with contextlib.suppress(ValidationError):
            return Report.model_validate_json(result.output.splitlines()[-1] if result.output else "")
    raise SandboxError(f"Could not {aim} (exit code {result.exit_code}): {result.output[-1000:].strip()}")
