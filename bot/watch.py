"""Sees a pull request through: out of draft when it is green, back to the agent when it is not."""

import hashlib
import time
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection

from bot.checks import Result, log_of, results_for
from bot.github.app import Repo
from bot.jobs import Attempt
from bot.outbox import Comment, Write
from bot.posts import post
from bot.prompts import prompt
from bot.pulls import Look, OpenPull, describe_pull, look_again, track
from bot.runtime import Bot
from cowhand import events as e
from cowhand.log import Session, has_key, read_session

MOST_REPAIRS = 3
MOST_LOGS = 4
RECHECK_SECONDS = 300  # in case a delivery never comes
GIVE_UP_SECONDS = 86400
Step = Literal["rest", "wait", "resolve", "repair", "ready"]


@dataclass(frozen=True)
class Standing:
    is_resting: bool  # the turn ended by itself, with nothing asked of a person
    conflicts: bool
    outcomes: list[str]
    has_github_checks: bool
    grace_left: float


def next_step(standing: Standing) -> Step:
    if not standing.is_resting:
        return "rest"
    if standing.conflicts:
        return "resolve"
    if "failed" in standing.outcomes:
        return "repair"
    if "pending" in standing.outcomes or (not standing.has_github_checks and standing.grace_left > 0):
        return "wait"
    return "ready"


class MarkReady(Write, kind="ready"):
    lasting = True  # a pull request that a person turns back into a draft stays one
    session: str
    name: str
    node: str

    async def write(self, bot: Bot, repo: Repo, attempt: Attempt) -> None:
        await repo.query(
            "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) "
            "{ pullRequest { isDraft } } }",
            id=self.node,
        )
        await look_again(bot, self.session, self.name)


class Watch(Look, kind=Look.kind):
    async def run(self, bot: Bot, attempt: Attempt) -> None:
        state = (await bot.log.get_session(self.session)).state
        repository, known = state.grant.find(self.name), state.pulls.get(self.name)
        if not repository or not known:
            return
        repo = bot.github.of(repository)
        found = await repo.get(f"pulls/{known.number}")
        pull, push = describe_pull(self.name, found, known.own), state.pushes.get(self.name)
        if push and pull.state in ("draft", "ready"):
            await self._see_through(bot, repo, pull, found, push)
        elif push and pull.state == "merged" and state.status == "idle":
            await self._rescue_late_commits(bot, repo, pull, push)

        def record(connection: Connection) -> None:
            if read_session(connection, self.session, lock=True).state.pulls[self.name].number == pull.number:
                track(connection, self.session, repository, pull)

        await bot.database.write(record)
        await bot.log.announce(self.session, [e.PullChanged(pull=pull)])

    async def _see_through(self, bot: Bot, repo: Repo, pull: e.Pull, found: e.Json, push: e.Push) -> None:
        results = await results_for(repo, pull.head, pull.base)
        session = await bot.log.get_session(self.session)
        state, age = session.state, time.time() - push.time
        if state.pushes[self.name] != push or (pull.head != push.commit and age < 10):
            pull.waiting_for = "checks"  # GitHub's view of a pull request lags behind a push
            return await look_again(bot, self.session, self.name, 1)
        verified = state.verified if state.verified and state.verified.commit == pull.head else None
        pull.checks = [
            *(verified.checks if verified else []),
            *(e.Check(name=r.name, outcome=r.outcome) for r in results),
        ]
        standing = Standing(
            is_resting=state.status == "idle" and state.stop_reason == "end_turn",
            conflicts=found["mergeable"] is False,
            outcomes=[check.outcome for check in pull.checks],
            has_github_checks=bool(results),
            grace_left=bot.settings.checks_grace_seconds - age,
        )
        match next_step(standing):
            case "resolve":
                await self._resolve(bot, repo, pull)
            case "repair":
                await self._repair(bot, repo, session, pull, results, verified)
            case "wait":
                pull.waiting_for = "checks"
                if age < GIVE_UP_SECONDS:
                    await look_again(bot, self.session, self.name, RECHECK_SECONDS if results else standing.grace_left)
            case "ready" if pull.own and pull.state == "draft":
                job = MarkReady(**repo.address, session=self.session, name=self.name, node=found["node_id"])
                await bot.jobs.add(f"{self.session}/ready/{self.name}/{pull.number}", job)
        if found["mergeable"] is None and standing.is_resting:  # GitHub is still working it out
            await look_again(bot, self.session, self.name, min(RECHECK_SECONDS, 2 + age / 20))

    async def _resolve(self, bot: Bot, repo: Repo, pull: e.Pull) -> None:
        base = (await repo.get(f"git/ref/heads/{pull.base}"))["object"]["sha"]
        verdicts = {
            (review["user"] or {}).get("login"): review["state"]
            for review in await repo.all(f"pulls/{pull.number}/reviews")
            if review["state"] in ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")
        }
        if "APPROVED" in verdicts.values():
            pull.waiting_for = "leave_to_merge"
            ask = Comment(**repo.address, thread=pull.number, body=post("reply", kind="may_i_merge", base=pull.base))
            await bot.jobs.add(f"{self.session}/may-i-merge/{pull.head}", ask)
        else:
            news = e.SystemMessage(text=prompt("conflict", pull=pull), summary=f"conflicts with {pull.base}")
            woke = await bot.log.emit_event(self.session, news, key=f"conflict:{self.name}:{base}")
            pull.waiting_for = "repair" if woke else "resolution"

    async def _repair(
        self, bot: Bot, repo: Repo, session: Session, pull: e.Pull, results: list[Result], verified: e.Verified | None
    ) -> None:
        failed = [check.name for check in pull.checks if check.outcome == "failed"]
        key = f"repair:{pull.head}:{hashlib.sha256(repr(failed).encode()).hexdigest()[:12]}"
        repairs = session.state.repairs
        if repairs >= MOST_REPAIRS or await bot.database.read(lambda c: has_key(c, self.session, key)):
            pull.waiting_for = "person"
            return
        red = [result for result in results if result.outcome == "failed"]
        failures = [("verify", verified.output)] if verified and verified.output else []
        failures += [(each.name, await log_of(repo, each) if rank < MOST_LOGS else "") for rank, each in enumerate(red)]
        on_base = [result.name for result in results if result.outcome == "failed_on_base"]
        text = prompt(
            "checks_failed", pull=pull, failures=failures, on_base=on_base, number=repairs + 1, most=MOST_REPAIRS
        )
        news = e.SystemMessage(text=text, summary=f"failed: {', '.join(failed)}", is_repair=True)
        await bot.log.emit_event(self.session, news, key=key)
        pull.waiting_for = "repair"

    async def _rescue_late_commits(self, bot: Bot, repo: Repo, pull: e.Pull, push: e.Push) -> None:
        """A push after the merge would otherwise go nowhere."""
        if push.commit != pull.head and (await repo.get(f"compare/{pull.head}...{push.commit}"))["ahead_by"]:
            body = f"These commits were pushed after #{pull.number} was merged."
            job = OpenPull(
                **repo.address, session=self.session, name=self.name, title=f"Follow up on #{pull.number}", body=body
            )
            await bot.jobs.add(f"{self.session}/follow-up/{push.commit}", job)
