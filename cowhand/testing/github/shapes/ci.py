"""Check runs, Actions jobs and commit statuses."""

from ..model import CheckRun, Json, Pull, Repository, Status
from .accounts import app, dated, identified, timestamp, user


def _pull_in_brief(pull: Pull) -> Json:
    repo = {"id": pull.repo.id, "name": pull.repo.name, "url": pull.repo.url}
    return {
        "id": pull.id,
        "number": pull.number,
        "url": pull.pull_url,
        "head": {"ref": pull.head, "sha": pull.head_sha, "repo": repo},
        "base": {"ref": pull.base, "sha": pull.base_sha, "repo": repo},
    }


def _progress(run: CheckRun) -> Json:
    tips = run.repo.git.refs("refs/heads/")
    branch = next((ref.removeprefix("refs/heads/") for ref, sha in tips.items() if sha == run.head_sha), None)
    return {
        "head_branch": branch,
        "head_sha": run.head_sha,
        "status": run.status,
        "conclusion": run.conclusion,
    }


def _run(run: CheckRun) -> Json:
    return {
        **identified(run),
        "name": run.name,
        "head_sha": run.head_sha,
        "status": run.status,
        "conclusion": run.conclusion,
        "html_url": f"{run.repo.html_url}/runs/{run.id}",
        "started_at": timestamp(run.created_at),
        "completed_at": timestamp(run.completed_at),
    }


def check_run(run: CheckRun) -> Json:
    repo, url = run.repo, f"{run.repo.url}/check-runs/{run.id}"
    # GitHub lists neither closed pull requests nor those from forks.
    matching = (p for p in repo.pulls if (p.head_sha, p.head_repo, p.state) == (run.head_sha, repo, "open"))
    shared = {"app": app(run.app), "pull_requests": [_pull_in_brief(pull) for pull in matching]}
    annotations = {"annotations_count": len(run.annotations), "annotations_url": f"{url}/annotations"}
    return {
        **_run(run),
        **shared,
        "url": url,
        "details_url": run.details_url or f"{repo.html_url}/actions/runs/{run.id}/job/{run.id}",
        "external_id": run.external_id,
        "output": dict.fromkeys(["title", "summary", "text"]) | run.output | annotations,
        "check_suite": dated(run) | _progress(run) | shared,
    }


def job(run: CheckRun) -> Json:
    return {
        **_run(run),
        **_progress(run),
        "url": f"{run.repo.url}/actions/jobs/{run.id}",
        "check_run_url": f"{run.repo.url}/check-runs/{run.id}",
        "run_id": run.id,
        "run_url": f"{run.repo.url}/actions/runs/{run.id}",
        "workflow_name": "CI",
        "created_at": timestamp(run.created_at),
        "labels": [],
        "steps": [],
        **dict.fromkeys(["runner_id", "runner_name", "runner_group_id", "runner_group_name"]),
    }


def status(repo: Repository, status: Status) -> Json:
    return {
        **dated(status),
        **{name: getattr(status, name) for name in ("state", "context", "description", "target_url")},
        "url": f"{repo.url}/statuses/{status.sha}",
        "avatar_url": None,
        "creator": user(status.author),
    }
