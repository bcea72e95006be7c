"""Makes a sandbox ready for a session: clone and set up, or copy a snapshot of that; then check out."""

import posixpath
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from cowhand.config.grant import Repository
from cowhand.errors import Failure
from cowhand.telemetry import record_error
from worker.sandbox.fleet import Fleet, Source
from worker.sandbox.link import CommandResult
from worker.sandbox.provider import SandboxError, SandboxGone
from worker.session import LeasedSession
from worker.workspace.recipe import CA_BUNDLE, Recipe, recipe_for
from worker.workspace.sandbox import Sandbox, remote_of

SETUP_SECONDS = 1800
START_SECONDS = 60
TAIL = 2000


class GitFailed(Exception):
    pass


@dataclass
class Booted:
    sandbox: Sandbox
    source: Source
    notes: list[str]
    setup_failed: bool = False


async def boot(session: LeasedSession, fleet: Fleet, commit: str | None = None) -> Booted:
    """`commit` is checked out in place of the session's branch."""
    try:
        return await _boot(session, fleet, commit)
    except SandboxError as error:
        remedy = "Once that is mended, comment `/cowhand retry`."
        raise Failure("sandbox", f"No sandbox could be started: {error}", remedy) from error
    except GitFailed as error:
        raise Failure("gateway", f"The repository could not be checked out: {error}") from error


@retry(
    retry=retry_if_exception_type((SandboxGone, GitFailed)),
    stop=stop_after_attempt(5),
    wait=wait_exponential(0.1),
    reraise=True,
)
async def _boot(session: LeasedSession, fleet: Fleet, commit: str | None) -> Booted:
    recipe = await recipe_for(session, fleet.has_images)
    async with fleet.obtain(session.lease, recipe.key, recipe.image) as (handle, source, setup_is_over):
        sandbox = Sandbox(session, fleet.provider, handle, {})
        await sandbox.connect(in_setup=source == "image")
        booted = Booted(sandbox, source, list(recipe.notes))
        try:
            home = await _set_environment(sandbox, recipe)
            if source == "image":
                await _set_up(booted, recipe, fleet)
            setup_is_over()
            sandbox.env |= {name: _at_home(value, home) for name, value in recipe.agent_env.items()}
            for repository in session.state.grant.repositories:
                if not repository.submodule:
                    await _check_out(booted, recipe, repository, commit)
        except BaseException:
            await sandbox.link.close()
            raise
    return booted


def _at_home(value: str, home: str) -> str:
    return re.sub(r"^\$HOME(?=/)", lambda _: home, value)


async def _set_environment(sandbox: Sandbox, recipe: Recipe) -> str:
    home, _, path = (await sandbox.run('printf "%s\\n%s" "$HOME" "$PATH"')).output.partition("\n")
    directories = [posixpath.join(sandbox.directory, _at_home(each, home)) for each in recipe.path]
    sandbox.env = {"PATH": ":".join([*directories, path])}
    sandbox.env |= {name: _at_home(value, home) for name, value in recipe.env.items()}
    if recipe.certificates:
        await sandbox.link.write_file(_at_home(CA_BUNDLE, home), recipe.certificates.encode())
    return home


async def _set_up(booted: Booted, recipe: Recipe, fleet: Fleet) -> None:
    sandbox = booted.sandbox
    await _clone(sandbox, sandbox.session.state.repository)
    for command in recipe.setup:
        result = await sandbox.run(command, timeout=SETUP_SECONDS)
        if result.exit_code:
            booted.setup_failed = True
            booted.notes.append(
                f"Setup failed, so dependencies may be missing. Do what you can, and say that the result is "
                f"untested if it is.\n$ {command}\n{result.output[-TAIL:]}"
            )
            break
    else:
        try:
            await fleet.provider.save_snapshot(sandbox.handle, recipe.key)
        except SandboxError as error:
            record_error("sandbox", error)
    await sandbox.link.close()
    await sandbox.connect()


async def _clone(sandbox: Sandbox, repository: Repository) -> None:
    others = sandbox.session.state.grant.repositories[1:]
    granted = [f"{urlsplit(each.url).hostname}/{each.name} {remote_of(each)}" for each in others]
    _must(await sandbox.script("clone", repository, GRANTED="\n".join(granted)))


async def _check_out(booted: Booted, recipe: Recipe, repository: Repository, commit: str | None) -> None:
    state = booted.sandbox.session.state
    is_own = repository == state.repository
    if not is_own:
        await _clone(booted.sandbox, repository)
    result = await booted.sandbox.script(
        "checkout",
        repository,
        HEADS="\n".join(f"{sha} {branch}" for branch, sha in recipe.heads.items()) if is_own else "",
        SEEN=(state.grant.commit or "") if is_own else "",
        DETACH=(commit or ("" if repository.writable else state.grant.commit) or "") if is_own else "",
        NAME=state.origin.author.name,
        EMAIL=state.origin.author.email,
        SIGN_OFF="yes" if state.config.sign_off else "",
    )
    booted.notes += _must(result).splitlines()


async def start_services(booted: Booted) -> bool:
    for command in booted.sandbox.session.state.config.start:
        result = await booted.sandbox.run(command, timeout=START_SECONDS)
        if result.exit_code:
            why = "did not return (a service needs `&` after it)" if result.timed_out else "failed"
            booted.notes.append(f"A `start` command {why}.\n$ {command}\n{result.output[-TAIL:]}")
            return False
    return True


def _must(result: CommandResult) -> str:
    if result.exit_code:
        raise GitFailed(result.output[-400:].strip())
    return result.output
