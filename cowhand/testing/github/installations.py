"""Installing the App on repositories, and taking it off them."""

from .hub import Hub
from .model import Installation, Json, Repository
from .shapes import accounts
from .webhooks import emit_installation


def _announce_selection(hub: Hub, installation: Installation, action: str, repos: list[Repository]) -> None:
    changes: Json = {"repositories_added": [], "repositories_removed": []} | {
        f"repositories_{action}": [accounts.repository_name(repo) for repo in repos]
    }
    details = {"action": action, "repository_selection": "selected", "requester": None, **changes}
    emit_installation(hub, installation, "installation_repositories", **details)


def announce(hub: Hub, installation: Installation, action: str) -> None:
    names = [accounts.repository_name(repo) for repo in hub.installed(installation)]
    emit_installation(hub, installation, "installation", action=action, repositories=names)


def install(hub: Hub, repos: list[Repository]) -> Installation:
    """Add one owner's repositories to that owner's installation, which is made on demand."""
    assert hub.app, "there is no App to install"
    owner, added = repos[0].owner, [repo for repo in repos if not repo.installation]
    existing = next((each for each in hub.installations.values() if each.account is owner), None)
    installation = existing or Installation(app=hub.app, account=owner, permissions=dict(hub.app.permissions))
    hub.installations[installation.id] = installation
    for repo in added:
        repo.installation = installation
    if not existing:
        announce(hub, installation, "created")
    elif added:
        _announce_selection(hub, installation, "added", added)
    return installation


def uninstall(hub: Hub, repo: Repository) -> None:
    if installation := repo.installation:
        repo.installation = None
        _announce_selection(hub, installation, "removed", [repo])
