"""Whether GitHub and the bot can reach each other, and the App has what it needs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from bot.forge.cache import GitCache
from bot.forge.errors import Refused, Unavailable
from bot.forge.github.forge import GitHub
from bot.forge.github.manifest import read_manifest
from bot.forge.github.payloads import timestamp
from bot.forge.model import RepositoryInfo
from bot.forge.protocol import Repo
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


async def examine_hearing(github: GitHub, repo: Repo, pull: int, since: float) -> AsyncIterator[Finding]:
    """`pull` is a scratch pull request, whose issue was opened after `since`."""
    yield await _ask("polling", _review_is_polled(github, repo, pull))
    yield await _ask("delivery", _webhook_arrived(github, repo, since))


@retry(retry=retry_if_exception_type(Misconfigured), wait=wait_fixed(2), stop=stop_after_delay(60), reraise=True)
async def _within_a_minute(look: Callable[[], Awaitable[str]]) -> str:
    return await look()


async def _review_is_polled(github: GitHub, repo: Repo, pull: int) -> str:
    """Polling reads a thread only if the list of threads says that it has changed."""
    found = await repo.describe()
    before = await github.last_activity(repo.id.installation, found) or 0
    await asyncio.sleep(2)  # GitHub's times are whole seconds
    await repo.post_review(pull, "This review tries whether polling sees one.", None, [])

    async def look() -> str:
        has_moved = (await github.last_activity(repo.id.installation, found) or 0) > before
        is_listed = pull in [thread.number for thread in await repo.threads_changed_since(before + 1)]
        if not (has_moved and is_listed and await repo.comments(pull, "review")):
            raise Misconfigured("A review was not seen within a minute. Set COWHAND_PUBLIC_URL, and use webhooks.")
        return "saw a review"

    return await _within_a_minute(look)


async def _webhook_arrived(github: GitHub, repo: Repo, since: float) -> str:
    if not github.app.settings.public_url:
        return "not tried, since COWHAND_PUBLIC_URL is unset"

    async def look() -> str:
        for each in await github.app.api.getitem("/app/hook/deliveries?per_page=100"):
            is_ours = each["repository_id"] == repo.id.repository and timestamp(each["delivered_at"]) >= int(since)
            if is_ours and 200 <= each["status_code"] < 300:
                return f"the running bot took GitHub's `{each['event']}` webhook"
        raise Misconfigured('No webhook arrived. "Advanced", in the App\'s settings, shows what GitHub was answered.')

    return await _within_a_minute(look)
