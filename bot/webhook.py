"""The door: verify a delivery, store it, answer. Acting on it comes later, as a job."""

from typing import Any

from aiohttp import web
from gidgethub import BadRequest, ValidationFailure, sansio
from pydantic import ValidationError
from sqlalchemy.exc import SQLAlchemyError

from bot.runtime import Bot
from bot.triggers.delivery import Delivery
from bot.triggers.installations import InstallationChanged, RepositoryChanged
from bot.triggers.issues import Commented, IssueChanged
from bot.triggers.pull_requests import BranchPushed, CheckFinished, Noted, PullRequestChanged, Reviewed
from cowhand.telemetry import DELIVERIES, record_error

LARGEST_BODY = 25 * 2**20  # GitHub sends nothing larger
EVENTS: dict[str, type[Delivery]] = {
    "issues": IssueChanged,
    "issue_comment": Commented,
    "pull_request": PullRequestChanged,
    "pull_request_review": Reviewed,
    "pull_request_review_comment": Noted,
    "check_run": CheckFinished,
    "workflow_run": CheckFinished,
    "status": CheckFinished,
    "push": BranchPushed,
    "repository": RepositoryChanged,
    "installation": InstallationChanged,
    "installation_repositories": InstallationChanged,
}


def is_wanted(event: str, action: object) -> bool:
    return event in EVENTS and action in EVENTS[event].actions


async def accept(bot: Bot, guid: str, event: str, payload: dict[str, Any]) -> str:
    if not is_wanted(event, payload.get("action")) or not payload.get("installation"):
        return "ignored"
    delivery = EVENTS[event].model_validate(payload)
    if not delivery.matters():
        return "ignored"
    return "stored" if await bot.jobs.add(f"delivery/{guid}", delivery) else "duplicate"


def webhook_route(bot: Bot) -> web.RouteDef:
    assert bot.settings.webhook_secret
    secret = bot.settings.webhook_secret.get_secret_value()

    async def receive(request: web.Request) -> web.Response:
        try:
            body = None if (request.content_length or 0) > LARGEST_BODY else await request.read()
        except web.HTTPRequestEntityTooLarge:  # it was sent in chunks
            body = None
        if body is None:
            return _answer(413, "refused", "The body is larger than GitHub ever sends.")
        signature = request.headers.get("x-hub-signature-256", "")
        try:
            if not signature.startswith("sha256=") or not signature.isascii():
                raise ValidationFailure
            event = sansio.Event.from_http(request.headers, body, secret=secret)
            if not isinstance(event.data, dict):
                raise ValueError
            outcome = await accept(bot, event.delivery_id, event.event, event.data)
        except ValidationFailure:
            return _answer(401, "refused", "X-Hub-Signature-256 does not match COWHAND_WEBHOOK_SECRET.")
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            return _answer(400, "refused", f"The payload's {field} is missing or wrong.")
        except (BadRequest, LookupError, ValueError, RecursionError):
            return _answer(400, "refused", "Expected a JSON object, X-GitHub-Event and X-GitHub-Delivery.")
        except SQLAlchemyError as error:
            record_error("queue", error)
            return _answer(503, "failed", "The database does not answer.")
        return _answer(202, outcome, outcome)

    return web.post("/webhook", receive)


def _answer(status: int, outcome: str, text: str) -> web.Response:
    DELIVERIES.labels(outcome).inc()
    return web.Response(status=status, text=text)
