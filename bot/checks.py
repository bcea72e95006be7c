"""A commit's checks and statuses, set beside its base's."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import aiohttp

from bot.github.app import Repo
from bot.github.errors import Refused, Unavailable
from bot.text.ci_logs import useful_part
from cowhand.events import Check, Json

Outcome = Literal["passed", "failed", "pending", "failed_on_base"]
PASSING = ("success", "neutral", "skipped")
# A cancelled run, or one that waits for a person, says nothing about the code.
UNDECIDED = (None, "pending", "cancelled", "stale", "action_required")
LOG_TAIL_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Result:
    name: str
    outcome: Outcome
    summary: str = ""
    job: int | None = None  # in GitHub Actions

    @property
    def check(self) -> Check:
        return Check(name=self.name, outcome=self.outcome)


def _outcome(word: str | None) -> Outcome:
    return "passed" if word in PASSING else "pending" if word in UNDECIDED else "failed"


def _from_run(run: Json) -> Result:
    summary = "\n".join(filter(None, map(run["output"].get, ("title", "summary", "text"))))
    is_job = (run["app"] or {}).get("slug") == "github-actions"
    return Result(run["name"], _outcome(run["conclusion"]), summary, run["id"] if is_job else None)


async def _workflow_runs(repo: Repo, commit: str) -> list[Json]:
    with suppress(Refused):  # Actions may be turned off
        return sorted(await repo.all("actions/runs", "workflow_runs", head_sha=commit), key=lambda run: run["id"])
    return []


async def _results(repo: Repo, commit: str) -> list[Result]:
    """GitHub still lists the jobs of a workflow run that another has replaced, and not yet those behind `needs:`."""
    workflows = await _workflow_runs(repo, commit)  # first, so that one seen completed has all its jobs listed
    runs, statuses = await asyncio.gather(
        repo.all(f"commits/{commit}/check-runs", "check_runs"), repo.all(f"commits/{commit}/status", "statuses")
    )
    newest = {(each["workflow_id"], each["event"]): each for each in workflows}.values()
    replaced = {each["check_suite_id"] for each in workflows} - {each["check_suite_id"] for each in newest}
    results = [_from_run(run) for run in runs if (run["check_suite"] or {}).get("id") not in replaced]
    results += [Result(each["name"] or each["path"], "pending") for each in newest if each["status"] != "completed"]
    results += [Result(each["context"], _outcome(each["state"]), each["description"] or "") for each in statuses]
    return sorted(results, key=lambda result: result.name)


async def results_for(repo: Repo, commit: str, base: str) -> list[Result]:
    results = await _results(repo, commit)
    if not any(result.outcome == "failed" for result in results):
        return results
    tip = (await repo.get(f"git/ref/heads/{base}"))["object"]["sha"]
    red = {each.name for each in await _results(repo, tip) if each.outcome == "failed"}
    return [
        replace(each, outcome="failed_on_base") if each.outcome == "failed" and each.name in red else each
        for each in results
    ]


async def log_of(repo: Repo, result: Result) -> str:
    log = await _job_log(repo, result.job) if result.job else ""
    return await asyncio.to_thread(useful_part, log or result.summary)


async def _job_log(repo: Repo, job: int) -> str:
    """GitHub redirects to storage, and aiohttp drops the token when the host changes."""
    try:
        token = await repo.app.token(repo.installation, repo.id)
        url = repo.app.settings.api_url + await repo.url(f"actions/jobs/{job}/logs")
        async with repo.app.http.get(url, headers={"Authorization": f"Bearer {token.value}"}) as response:
            tail = bytearray()
            async for chunk in response.content.iter_any():
                tail += chunk
                del tail[:-LOG_TAIL_BYTES]
            return tail.decode(errors="replace") if response.status == 200 else ""
    except (Refused, Unavailable, aiohttp.ClientError, TimeoutError):
        return ""
