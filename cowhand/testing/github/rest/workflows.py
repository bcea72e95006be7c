"""Actions: workflow runs, their jobs and the jobs' logs."""

from aiohttp import web

from ..api import Call, Reply, Routes
from ..attachments import require_signature, sign
from ..errors import found
from ..git import Commit
from ..hub import Hub
from ..model import App, CheckRun, Json, Repository, Suite
from ..shapes import ci
from ..webhooks import emit
from .repos import resolve

routes = Routes()
ACTIONS = "github-actions"


def ci_app(hub: Hub, slug: str) -> App:
    """The App of that name, made on demand."""
    known = hub.accounts.get(f"{slug}[bot]")
    return known.app if known and known.app else hub.new_app({"name": slug}, hub.account("github"))


def new_suite(repo: Repository, app: App, commit: Commit, workflow: str = "CI", event: str = "push") -> Suite:
    branch = next(iter(repo.git.branches_at(commit.sha)), None)
    suite = Suite(
        registry=repo.registry, repo=repo, app=app, commit=commit, workflow=workflow, event=event, branch=branch
    )
    repo.suites[suite.id] = suite
    return suite


async def start(hub: Hub, repo: Repository, ref: str, workflow: str, event: str) -> Suite:
    commit = await repo.git.commit(await resolve(repo, ref))
    suite = new_suite(repo, ci_app(hub, ACTIONS), commit, workflow, event)
    if repo.git.branch(ref):
        suite.branch = ref
    advance(hub, suite, "in_progress")
    return suite


def advance(hub: Hub, suite: Suite, status: str) -> None:
    suite.status = status
    suite.touch()
    details = {"workflow": ci.workflow(suite), "workflow_run": ci.workflow_run(suite)}
    emit(hub, suite.repo, suite.app.bot, "workflow_run", action=status, **details)


@routes("GET ~/actions/runs", "actions=read")
async def list_runs(call: Call) -> Reply:
    def is_wanted(suite: Suite) -> bool:
        facts = {"head_sha": suite.commit.sha, "branch": suite.branch, "event": suite.event}
        return suite.app.slug == ACTIONS and all(call.query.get(name) in (None, fact) for name, fact in facts.items())

    return call.page(filter(is_wanted, reversed(call.repo.suites.values())), ci.workflow_run, "workflow_runs")


def _run(call: Call) -> Suite:
    suite = found(call.repo.suites.get(call.id))
    return found(suite if suite.app.slug == ACTIONS else None)


@routes("GET ~/actions/runs/{id}", "actions=read")
async def get_run(call: Call) -> Json:
    return ci.workflow_run(_run(call))


@routes("GET ~/actions/runs/{id}/jobs", "actions=read")
async def list_jobs(call: Call) -> Reply:
    return call.page(_run(call).latest, ci.job, "jobs")


def _job(call: Call) -> CheckRun:
    job = found(call.repo.check_runs.get(call.id))
    return found(job if job.app.slug == ACTIONS else None)


@routes("GET ~/actions/jobs/{id}", "actions=read")
async def get_job(call: Call) -> Json:
    return ci.job(_job(call))


@routes("GET ~/actions/jobs/{id}/logs", "actions=read")
async def locate_log(call: Call) -> Reply:
    found(_job(call).log)
    link = sign(call.hub, f"/job-logs/{call.repo.id}/{call.id}", 60)
    return Reply(status=302, headers={"Location": link})


async def download_log(hub: Hub, request: web.Request) -> web.Response:
    require_signature(hub, request)
    repo = hub.repositories[int(request.match_info["repo"])]
    return web.Response(text=repo.check_runs[int(request.match_info["job"])].log)


PAGES = [("GET", "/job-logs/{repo}/{job}", download_log)]
