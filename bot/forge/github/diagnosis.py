"""Whether GitHub and the bot can reach each other, and the App has what it needs."""

from collections.abc import AsyncIterator, Awaitable

from bot.forge.cache import GitCache
from bot.forge.errors import Refused, Unavailable
from bot.forge.github.forge import GitHub
from bot.forge.github.manifest import read_manifest
from bot.forge.model import RepositoryInfo
from cowhand.diagnosis import Finding, check_health, examine
from cowhand.errors import Misconfigured
from cowhand.events import Json

LEVELS = ("none", "read", "write", "admin")
NETWORK = "Check COWHAND_GITHUB_URL, HTTPS_PROXY, NO_PROXY and COWHAND_CA_FILE."


async def examine_github(github: GitHub, cache: GitCache) -> AsyncIterator[Finding]:
    yield (app := await _ask("GitHub App", _identity(github)))
    if not app.is_well:
        return
    yield await _ask("permissions", _permissions(github))
    yield await _ask("events", _events(github))
    yield (installed := await _ask("installations", _installations(github)))
    if installed.is_well:
        yield await _ask("git access", _git_access(github, cache))
    yield await _ask("webhook", _webhook(github))


async def _ask(name: str, check: Awaitable[str]) -> Finding:
    try:
        return await examine(name, check)
    except Refused as refusal:
        return Finding(name, f"{refusal}. Check COWHAND_APP_ID, its private key and this machine's clock.", False)
    except Unavailable as error:
        return Finding(name, f"{error} {NETWORK}", False)


def _lacking(granted: Json, has_members: bool = True) -> str:
    needed = [each for each in read_manifest()["default_permissions"].items() if has_members or each[0] != "members"]
    return ", ".join(
        f"{name}: {level}" for name, level in needed if LEVELS.index(granted.get(name, "none")) < LEVELS.index(level)
    )


async def _identity(github: GitHub) -> str:
    return f"@{await github.slug()} on {github.app.settings.github_url}"


async def _permissions(github: GitHub) -> str:
    if lacking := _lacking((await github.app.api.getitem("/app"))["permissions"]):
        raise Misconfigured(f'In the App\'s settings, under "Permissions & events", add {lacking}.')
    return "the App has all of app.yml's"


async def _events(github: GitHub) -> str:
    subscribed = (await github.app.api.getitem("/app"))["events"]
    if lacking := [event for event in read_manifest()["default_events"] if event not in subscribed]:
        raise Misconfigured(f'In the App\'s settings, under "Permissions & events", subscribe to {", ".join(lacking)}.')
    return "the App has all of app.yml's"


async def _installations(github: GitHub) -> str:
    found = []
    for each in await github.app.installations.list():
        owner = each["account"].get("login") or each["account"].get("slug")
        if each["suspended_at"]:
            raise Misconfigured(f"The installation on {owner} is suspended. Unsuspend it at {each['html_url']}.")
        if lacking := _lacking(each["permissions"], has_members=each["target_type"] == "Organization"):
            raise Misconfigured(f"{owner} has not accepted {lacking}. An owner can, at {each['html_url']}.")
        if count := len(await _served(github, await github.installation_for(each["id"]))):
            found.append(f"{owner} ({count})")
    if not found:
        app = await github.app.api.getitem("/app")
        raise Misconfigured(
            f"The App has no repository that Cowhand may serve. See {app['html_url']}/installations/new."
        )
    return ", ".join(found)


async def _served(github: GitHub, installation: int) -> list[RepositoryInfo]:
    return [each for each in await github.repositories(installation) if each.is_served(github.app.settings)]


async def _git_access(github: GitHub, cache: GitCache) -> str:
    for installation in await github.installations():
        for found in await _served(github, installation):
            repository = found.granted(github.url, installation)
            try:
                await cache.upstream(cache.git(repository), repository, "push", ["ls-remote"], "HEAD")
            except Refused as refusal:
                remedy = "Check the installation's contents permission, and any IP allow list or proxy on the way."
                raise Misconfigured(f"{repository.name}: {refusal} {remedy}") from None
            return f"read {repository.name}"
    return "no repository to try"


async def _webhook_url(github: GitHub) -> object:
    try:
        return (await github.app.api.getitem("/app/hook/config")).get("url")
    except Refused as refusal:
        if refusal.status_code == 404:  # it is not active
            return None
        raise


async def _webhook(github: GitHub) -> str:
    if not (public_url := github.app.settings.public_url):
        return f"COWHAND_PUBLIC_URL is unset, so the bot polls every {github.app.settings.poll_seconds:g} s"
    expected = f"{public_url.rstrip('/')}/webhook"
    if await _webhook_url(github) != expected:
        raise Misconfigured(f"In the App's settings, make the webhook active with the URL {expected}.")
    await check_health(github.app.http, public_url, "Start Cowhand, and check what forwards COWHAND_PUBLIC_URL to it.")
    for latest in await github.app.api.getitem("/app/hook/deliveries?per_page=1"):
        if latest["status_code"] == 401:
            raise Misconfigured(
                "The last delivery was refused. Make the App's secret and COWHAND_WEBHOOK_SECRET match."
            )
        if not 200 <= latest["status_code"] < 300:
            raise Misconfigured(f"The last delivery failed ({latest['status']}). Can GitHub reach {expected}?")
        return "the last delivery arrived"
    return "no delivery has been sent yet"
