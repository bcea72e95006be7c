"""Users, their access to repositories, and teams."""

from ..api import Call, Reply, Routes
from ..errors import Refusal, found, not_found
from ..model import Json, Repository
from ..shapes import accounts

routes = Routes()


@routes("GET /users/{login}")
async def get_user(call: Call) -> Json:
    return accounts.profile(found(call.hub.accounts.get(call["login"].lower())))


@routes("GET /user")
async def get_self(call: Call) -> Json:
    if call.credential.installation:
        raise Refusal(403, "Resource not accessible by integration")
    return accounts.profile(call.actor)


def _shared_with_app(call: Call) -> list[Repository]:
    """Installed repositories that the person was given access to; being public is not enough."""
    if not call.credential.signed_in:
        raise Refusal(403, "You must authenticate with an access token authorized to a GitHub App.")
    installed = (repo for repo in call.hub.repositories.values() if repo.installation)
    return [r for r in installed if r.role(call.actor) != "none" and (r.private or r.role(call.actor) != "read")]


@routes("GET /user/installations")
async def list_own_installations(call: Call) -> Reply:
    installations = {repo.installation: None for repo in _shared_with_app(call) if repo.installation}
    return call.page(installations, accounts.installation, "installations")


@routes("GET /user/installations/{id}/repositories")
async def list_own_repositories(call: Call) -> Reply:
    def render(repo: Repository) -> Json:
        return accounts.repository(repo) | {"permissions": accounts.abilities(repo.role(call.actor))}

    shared = [repo for repo in _shared_with_app(call) if repo.installation_id == call.id]
    return call.page(found(shared or None), render, "repositories")


@routes("GET ~/collaborators/{login}/permission", "metadata=read", role="write")
async def get_permission(call: Call) -> Json:
    account = call.hub.accounts.get(call["login"].lower())
    if not account or account.type == "Organization":
        raise not_found(f"{call['login']} is not a user")
    role = call.repo.role(account)
    role_name = {"role_name": "" if role == "none" else role}
    user = accounts.user(account) | role_name | {"permissions": accounts.abilities(role)}
    return {"permission": {"maintain": "write", "triage": "read"}.get(role, role), "user": user, **role_name}


@routes("GET /orgs/{org}/teams/{team}/memberships/{login}", "members=read")
async def get_membership(call: Call) -> Json:
    organization = found(call.hub.accounts.get(call["org"].lower()))
    installation = call.credential.installation
    members = {login.lower() for login in organization.teams.get(call["team"].lower(), ())}
    if call["login"].lower() not in members or (installation and installation.account is not organization):
        raise not_found()
    return {"state": "active", "role": "member", "url": call.hub.url + call.request.raw_path}
