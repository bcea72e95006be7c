"""Sees a pull request through: out of draft when it is green, back to the agent when it is not.

A look fetches the facts, makes a plan, and stores the plan in one transaction, unless the session moved meanwhile.
"""

import hashlib
import time
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import Connection

from bot import jobs
from bot.access import writers_among
from bot.checks import Result, log_of, results_for
from bot.github import payloads
from bot.github.app import Repo
from bot.github.payloads import timestamp
from bot.jobs import Attempt, Job, Later
from bot.outbox import Comment, Write
from bot.posts import post
from bot.prompts import prompt
from bot.pulls import Look, OpenPull, describe_pull, is_open, look_again, track
from bot.runtime import Bot
from cowhand import events as e
from cowhand.config.grant import Repository
from cowhand.session.state import State
from cowhand.store.log import Session, append, has_key, read_session

MOST_REPAIRS = 3
VERDICTS = ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")
MOST_LOGS = 4
RECHECK_SECONDS = 300  # in case a delivery never comes
GIVE_UP_SECONDS = 86400
LAG_SECONDS = 600  # for GitHub to notice a push, or to work out whether there is a conflict
Step = Literal["resolve", "repair", "wait", "ready"]


def next_step(conflicts: bool, checks: list[e.Check], grace_left: float) -> Step:
    outcomes = {check.outcome for check in checks}
    has_ci = any(not check.is_command for check in checks)
    if conflicts:
        return "resolve"
    if "failed" in outcomes:
        return "repair"
    if "pending" in outcomes or (not has_ci and grace_left > 0):
        return "wait"
    return "ready"


def is_resting(state: State) -> bool:
    """The turn ended by itself, with nothing asked of a person."""
    return state.status == "idle" and state.stop_reason == "end_turn"


@dataclass
class Plan:
    pull: e.Pull
    news: dict[str, e.SystemMessage] = field(default_factory=dict)  # by key, like `writes`: each happens once
    writes: dict[str, Job] = field(default_factory=dict)
    again: float | None = None  # seconds until the next look, if no delivery brings it sooner


@dataclass
class Planner:
    """Reads GitHub and the log, and changes neither."""

    bot: Bot
    repo: Repo
    session: Session
    known: e.Pull
    found: e.Json
    waited: float  # since this look was asked for

    def __post_init__(self) -> None:
        self.state = self.session.state
        self.pull = describe_pull(self.known.repository, self.found, self.known.own, self.known)
        self.subject = {**self.repo.address, "session": self.session.id, "name": self.pull.repository}

    async def plan(self) -> Plan:
        pull, push = self.pull, self.state.pushes.get(self.pull.repository)
        if not push or self.state.status != "idle":  # the end of each turn brings a look
            return Plan(pull)
        if not is_open(pull):
            return await self._rescue_late_commits(push)
        is_our_commit = pull.head == push.commit
        if self.waited < LAG_SECONDS and await self._is_github_behind(is_our_commit):
            return Plan(pull, again=max(0.5, self.waited))

        results = await results_for(self.repo, pull.head, pull.base)
        verified = self.state.verified if self.state.verified and self.state.verified.commit == pull.head else None
        pull.checks = [*(verified.checks if verified else []), *(each.check for each in results)]
        pull.waiting_for = None
        if not is_resting(self.state) or not (pull.own or is_our_commit):  # its author has taken it back
            return Plan(pull)

        pushed_at = push.time if is_our_commit else timestamp(self.found["updated_at"])
        age = time.time() - pushed_at
        grace_left = self.bot.settings.checks_grace_seconds - age
        match next_step(self.found["mergeable"] is False, pull.checks, grace_left):
            case "resolve":
                return await self._resolve()
            case "repair":
                return await self._repair(results, verified)
            case "wait":
                pull.waiting_for = "checks"
                pause = RECHECK_SECONDS if results else grace_left
                return Plan(pull, again=pause if age < GIVE_UP_SECONDS else None)
        if pull.own and pull.state == "draft":
            ready = MarkReady(**self.subject, node=self.found["node_id"])
            return Plan(pull, writes={f"ready/{pull.repository}/{pull.number}": ready})
        return Plan(pull)

    async def _is_github_behind(self, is_our_commit: bool) -> bool:
        if self.found["mergeable"] is None:
            return True
        return not is_our_commit and await self._tip(self.found["head"]["ref"]) != self.pull.head

    async def _tip(self, branch: str) -> str | None:
        ref = await self.repo.find(f"git/ref/heads/{branch}")
        return str(ref["object"]["sha"]) if ref else None

    async def _was_sent(self, key: str) -> bool:
        return await self.bot.database.read(lambda c: has_key(c, self.session.id, key))

    async def _is_approved(self) -> bool:
        reviews = [payloads.Comment(**each) for each in await self.repo.all(f"pulls/{self.pull.number}/reviews")]
        verdicts = {each.user.login: each for each in reviews if each.state in VERDICTS}
        return bool(
            await writers_among(self.repo, [each.user for each in verdicts.values() if each.state == "APPROVED"])
        )

    async def _resolve(self) -> Plan:
        pull = self.pull
        if await self._is_approved():
            pull.waiting_for = "leave_to_merge"
            question = post("reply", kind="may_i_merge", base=pull.base)
            comment = Comment(**self.repo.address, thread=pull.number, body=question)
            return Plan(pull, writes={f"may-i-merge/{pull.head}": comment})
        key = f"conflict:{pull.repository}:{await self._tip(pull.base)}"
        gave_up = self.known.waiting_for == "resolution" and self.known.head == pull.head
        if gave_up or await self._was_sent(key):
            pull.waiting_for = "resolution"
            return Plan(pull)
        pull.waiting_for = "repair"
        news = e.SystemMessage(text=prompt("conflict", pull=pull), summary=f"conflicts with {pull.base}")
        return Plan(pull, news={key: news})

    async def _repair(self, results: list[Result], verified: e.Verified | None) -> Plan:
        pull, number = self.pull, self.state.repairs + 1
        failed = [check.name for check in pull.checks if check.outcome == "failed"]
        key = f"repair:{pull.head}:{hashlib.sha256(repr(failed).encode()).hexdigest()[:12]}"
        if number > MOST_REPAIRS or await self._was_sent(key):
            pull.waiting_for = "person"
            return Plan(pull)
        failures = [("verify", verified.output)] if verified and verified.output else []
        for rank, result in enumerate(each for each in results if each.outcome == "failed"):
            failures.append((result.name, await log_of(self.repo, result) if rank < MOST_LOGS else ""))
        on_base = [result.name for result in results if result.outcome == "failed_on_base"]
        text = prompt("checks_failed", pull=pull, failures=failures, on_base=on_base, number=number, most=MOST_REPAIRS)
        pull.waiting_for = "repair"
        news = e.SystemMessage(text=text, summary=f"failed: {', '.join(failed)}", is_repair=True)
        return Plan(pull, news={key: news})

    async def _rescue_late_commits(self, push: e.Push) -> Plan:
        """A push after the merge would otherwise go nowhere."""
        pull = self.pull
        may_be_late = pull.state == "merged" and is_resting(self.state) and push.commit != pull.head
        comparison = may_be_late and await self.repo.find(f"compare/{pull.head}...{push.commit}")
        if not comparison or not comparison["ahead_by"]:
            return Plan(pull)
        merged_at = timestamp(self.found["merged_at"])
        if comparison["behind_by"] and push.time < merged_at:  # a person rebased the branch, and merged that
            return Plan(pull)
        body = f"These commits were pushed after #{pull.number} was merged."
        follow_up = OpenPull(**self.subject, title=f"Follow up on #{pull.number}", body=body)
        return Plan(pull, writes={f"follow-up/{push.commit}": follow_up})


class Watch(Look, kind=Look.kind):
    async def run(self, bot: Bot, attempt: Attempt) -> None:
        session = await bot.log.get_session(self.session)
        repository, known = session.state.grant.find(self.name), session.state.pulls.get(self.name)
        if not repository or not known:
            return
        repo = bot.github.of(repository)
        found = await repo.get(f"pulls/{known.number}")
        plan = await Planner(bot, repo, session, known, found, time.time() - self.asked_at).plan()
        if not await bot.database.write(lambda c: _store(c, session, repository, plan)):
            raise Later(0.2)
        bot.jobs.nudge()
        await bot.log.announce(session.id, [e.PullChanged(pull=plan.pull), *plan.news.values()])
        if plan.pull.head != known.head:  # a check on it that finished just now was matched to no pull request
            raise Later(0)
        if plan.again is not None:
            raise Later(plan.again)  # unlike putting the job again, this cannot delay a look asked for meanwhile


def _store(connection: Connection, planned_for: Session, repository: Repository, plan: Plan) -> bool:
    """Returns False if the plan is out of date: a stop that came meanwhile, say, must not be undone by a repair."""
    session = read_session(connection, planned_for.id, lock=True)
    if session.state.latest != planned_for.state.latest:
        return False
    track(connection, session.id, repository, plan.pull)
    for key, news in plan.news.items():
        append(connection, session.id, [news], key=key)
    for key, job in plan.writes.items():
        jobs.add(connection, f"{session.id}/{key}", job)
    return True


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
