"""Requests for a review. Only people can be asked here, not teams."""

from .. import activity
from ..api import Call, Reply, Routes
from ..errors import Refusal
from ..model import Account, Json
from ..shapes import accounts, threads
from .pulls import READ, WRITE

routes = Routes()
PATH = "~/pulls/{number}/requested_reviewers"


def _named(call: Call) -> list[Account]:
    if call.fields.get("team_reviewers", list):
        raise Refusal(422, "The stand-in cannot ask a team for a review.")
    return [_collaborator(call, str(login)) for login in call.fields.get("reviewers", list) or []]


def _collaborator(call: Call, login: str) -> Account:
    account = call.hub.accounts.get(login.lower())
    if account is call.pull.author:
        raise Refusal(422, "Review cannot be requested from pull request author.")
    # As in `author_association`, being able to read a public repository makes nobody a collaborator.
    outsiders = ("none",) if call.repo.private else ("none", "read")
    if not account or call.repo.role(account) in outsiders:
        raise Refusal(422, "Reviews may only be requested from collaborators.")
    return account


def _announce(call: Call, action: str, reviewer: Account) -> None:
    asked = accounts.user(reviewer)
    activity.record(call.pull, call.actor, action, requested_reviewer=asked, review_requester=accounts.user(call.actor))
    activity.announce(call.hub, call.pull, call.actor, action, requested_reviewer=asked)


@routes(f"GET {PATH}", READ)
async def list_requests(call: Call) -> Json:
    return {"users": [accounts.user(each) for each in call.pull.requested_reviewers], "teams": []}


@routes(f"POST {PATH}", WRITE, role="triage")
async def request_reviews(call: Call) -> Reply:
    for reviewer in _named(call):
        if reviewer not in call.pull.requested_reviewers:
            call.pull.requested_reviewers.append(reviewer)
            _announce(call, "review_requested", reviewer)
    return Reply(threads.listed_pull(call.pull), 201)


@routes(f"DELETE {PATH}", WRITE, role="triage")
async def withdraw_requests(call: Call) -> Json:
    for reviewer in _named(call):
        if reviewer in call.pull.requested_reviewers:
            call.pull.requested_reviewers.remove(reviewer)
            _announce(call, "review_request_removed", reviewer)
    return threads.listed_pull(call.pull)
