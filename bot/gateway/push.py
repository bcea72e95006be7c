"""Takes a push into quarantine, checks it, and forwards it upstream before it answers."""

import asyncio
import re
import time
from collections.abc import AsyncIterable, Awaitable, Callable
from pathlib import Path

from bot.gateway import rules
from bot.gateway.git import PLAIN_DIFF, Git, GitError
from bot.gateway.landing import expect_landing
from bot.gateway.packets import Update
from bot.gateway.signing import publish_signed
from bot.github.errors import Refused
from bot.granting import is_protected, rules_of
from bot.repository_files import read_config
from bot.runtime import Bot
from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.config.repository import ConfigError
from cowhand.session.timeline import printable
from cowhand.store.log import Session

LARGEST_PACK = 2**30
LARGEST_HELD_DIFF = 2**21
HELD = "held until a writer approves this exact commit. Do not change it: end your turn, saying what it does"


class Declined(Exception):
    pass


class Push:
    def __init__(self, bot: Bot, session: Session, repository: Repository, update: Update) -> None:
        self.bot, self.session, self.repository, self.update = bot, session, repository, update
        self.state, self.branch = session.state, session.state.grant.branch
        self.is_own = repository == self.state.repository
        self.seen = self.state.grant.commit if self.is_own else None
        self.remark = ""

    async def receive(self, pack: AsyncIterable[bytes], still_leased: Callable[[], Awaitable[Session]]) -> str | None:
        """Returns why the push was not made, or None."""
        cache = await self.bot.git.refresh(self.repository, self.seen)
        with self.bot.git.quarantine() as incoming:
            (Path(incoming) / "pack").mkdir()
            objects = {"GIT_OBJECT_DIRECTORY": incoming}
            git = cache.with_env(objects | {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(cache.directory / "objects")})
            try:
                options = ("--stdin", "--fix-thin", "--strict", f"--max-input-size={LARGEST_PACK}")
                await git.output("index-pack", *options, stdin=pack)
                current = (await git.heads(self.branch)).get(self.branch)
                commit = self.update.new
                if current != commit:
                    needs_signatures = await self._check(git, current)
                    if await self._is_held(git, current, await still_leased()):
                        return HELD
                    await expect_landing(self.bot, self.session, self.repository, commit)
                    commit = await self._forward(git, current, needs_signatures)
            except (Declined, GitError, Refused) as error:
                await self.bot.log.emit_event(self.session.id, e.PushRefused(reason=str(error)))
                return str(error)
        unsigned = self.update.new if commit != self.update.new else None
        push = e.Push(repository=self.repository.name, commit=commit, unsigned=unsigned, time=time.time())
        await self.bot.log.emit_event(self.session.id, e.Pushed(push=push), key=f"push:{push.repository}:{commit}")
        pull = self.state.pulls.get(self.repository.name)
        if pull and pull.state in ("merged", "closed"):
            self.remark = f"#{pull.number} was {pull.state}, so these commits need a new pull request."
        return None

    async def _check(self, git: Git, current: str | None) -> bool:
        """Returns whether the repository's rules want signed commits."""
        new, patterns = self.update.new, self.state.config.protected_paths
        if not self.is_own:
            patterns = [*patterns, *await self._its_own_protected_paths()]
            if current and not self.state.grant.own_branch and self.repository.name not in self.state.pushes:
                raise Declined(f"{self.branch} in {self.repository.name} is somebody else's branch")
        if why := (
            await rules.against_history(git, current, new)
            or await rules.against_forks(git, new, self.seen)
            or await rules.against_paths(git, current, new, patterns)
        ):
            raise Declined(why)
        if self.repository.id is None:
            return False
        repo = self.bot.github.of(self.repository)
        if not self.state.grant.own_branch and await is_protected(repo, self.branch):
            raise Declined(f"{self.branch} is a protected branch")
        branches = (self.branch, self.state.base_of(self.repository))
        return any(
            "required_signatures" in each for each in await asyncio.gather(*(rules_of(repo, b) for b in branches))
        )

    async def _its_own_protected_paths(self) -> list[str]:
        try:
            return (await read_config(self.bot.github.of(self.repository))).protected_paths
        except ConfigError as error:
            raise Declined(f"{self.repository.name} has a mistake in its configuration: {error}") from error

    async def _is_held(self, git: Git, current: str | None, latest: Session) -> bool:
        new = self.update.new
        if not rules.needs_approval(latest.state, self.repository, self.bot.settings) or new in latest.state.approved:
            return False
        # After a merge, a diff from the branch's last commit would be mostly the base's own changes.
        is_linear = current and not await git.text("rev-list", "--merges", f"{current}..{new}")
        span = f"{current}..{new}" if is_linear else f"refs/heads/{self.state.base_of(self.repository)}...{new}"
        patch, paths = (*PLAIN_DIFF, "--text", "--patch", "-M"), await rules.paths_by_commit(git, new)
        # Where a file changes twice, the sum can hide what one commit added and another took out.
        each_patch = (*patch, "--cc") if len(paths) > len(set(paths)) else ()
        commands = [
            ("diff", *patch, "--stat", span),
            (
                "log",
                "--reverse",
                "--format=commit %h by %an <%ae>%n%w(0,4,4)%B",
                *each_patch,
                new,
                "--not",
                "--branches",
            ),
        ]
        diff = "\n\n".join([await git.text(*command, limit=LARGEST_HELD_DIFF) for command in commands])
        if len(diff.encode()) >= LARGEST_HELD_DIFF - 1:
            raise Declined("this push needs a writer's approval, and its diff is too large to read: push it in parts")
        held = e.PushHeld(repository=self.repository.name, commit=new, diff=printable(diff))
        await self.bot.log.emit_event(self.session.id, held, epoch=latest.epoch)
        return True

    async def _forward(self, git: Git, current: str | None, needs_signatures: bool) -> str:
        new = self.update.new
        if not needs_signatures:
            try:
                await self.bot.git.upstream(git, self.repository, "push", ["push"], f"{new}:{self.update.ref}")
                return new
            except Refused as refusal:
                # When the answer is lost, git sends the push again, and is refused because it has landed.
                if (await (await self.bot.git.refresh(self.repository)).heads(self.branch)).get(self.branch) == new:
                    return new
                # An App cannot read classic branch protection, so a refusal is how it learns of that.
                if "verified signatures" not in str(refusal) or self.repository.id is None:
                    said = re.findall(r"^remote: *(\S.*?) *$|(\[(?:remote )?rejected\].*)", str(refusal), re.MULTILINE)
                    raise Declined(" ".join(map("".join, said)) or str(refusal)) from refusal
        return await publish_signed(self.bot, git, self.repository, self.branch, current, new)
