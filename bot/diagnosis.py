"""Whether GitHub and the bot can reach each other, and the App has what it needs."""

import re
from collections.abc import AsyncIterator, Awaitable

import aiohttp

from bot.gateway.git import Git, GitError
from bot.github.errors import Refused, Unavailable
from bot.granting import describe
from bot.manifest import read_manifest
from bot.runtime import Bot
from bot.triggers.installations import installations, repositories_of
from cowhand.diagnosis import Finding, examine
from cowhand.errors import Misconfigured
from cowhand.events import Json

OLDEST_GIT = (2, 31)
LEVELS = ("none", "read", "write", "admin")
NETWORK = "Check COWHAND_GITHUB_URL, HTTPS_PROXY, NO_PROXY and COWHAND_CA_FILE."


async def check_git(git: Git) -> str:
    try:
        version = await git.text("--version")
    except (OSError, GitError):
        raise Misconfigured("Install git.") from None
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
        raise Misconfigured(f"This is {version}. Install {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or later.")
    return version


async def check_health(http: aiohttp.ClientSession, url: str, remedy: str) -> str:
    try:
        async with http.get(f"{url.rstrip('/')}/healthz") as response:
            if response.status == 200:
                return f"{url} answers"
            raise Misconfigured(f"{url}/healthz gave {response.status}. {remedy}")
    except (aiohttp.ClientError, TimeoutError):
        raise Misconfigured(f"{url} does not answer. {remedy}") from None


async def examine_github(bot: Bot) -> AsyncIterator[Finding]:
    yield (app := await _ask("GitHub App", _identity(bot)))
    if not app.is_well:
        return
    yield await _ask("permissions", _permissions(bot))
    yield await _ask("events", _events(bot))
    yield (installed := await _ask("installations", _installations(bot)))
    if installed.is_well:
        yield await _ask("git access", _git_access(bot))
    yield await _ask("webhook", _webhook(bot))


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


async def _identity(bot: Bot) -> str:
    return f"@{await bot.github.slug()} on {bot.settings.github_url}"


async def _permissions(bot: Bot) -> str:
    if lacking := _lacking((await bot.github.api.getitem("/app"))["permissions"]):
        raise Misconfigured(f'In the App\'s settings, under "Permissions & events", add {lacking}.')
    return "the App has all of app.yml's"


async def _events(bot: Bot) -> str:
    subscribed = (await bot.github.api.getitem("/app"))["events"]
    if lacking := [event for event in read_manifest()["default_events"] if event not in subscribed]:
        raise Misconfigured(f'In the App\'s settings, under "Permissions & events", subscribe to {", ".join(lacking)}.')
    return "the App has all of app.yml's"


async def _installations(bot: Bot) -> str:
    found = []
    for each in await installations(bot):
        owner = each["account"].get("login") or each["account"].get("slug")
        if each["suspended_at"]:
            raise Misconfigured(f"The installation on {owner} is suspended. Unsuspend it at {each['html_url']}.")
        if lacking := _lacking(each["permissions"], has_members=each["target_type"] == "Organization"):
            raise Misconfigured(f"{owner} has not accepted {lacking}. An owner can, at {each['html_url']}.")
        if count := len(await repositories_of(bot, each["id"])):
            found.append(f"{owner} ({count})")
    if not found:
        app = await bot.github.api.getitem("/app")
        raise Misconfigured(
            f"The App has no repository that Cowhand may serve. See {app['html_url']}/installations/new."
        )
    return ", ".join(found)


async def _git_access(bot: Bot) -> str:
    for installation in await installations(bot):
        for found in await repositories_of(bot, installation["id"]):
            repository = describe(bot.github.repo(installation["id"], found.id), found)
            try:
                await bot.git.upstream(bot.git.git(repository), repository, "push", ["ls-remote"], "HEAD")
            except Refused as refusal:
                remedy = "Check the installation's contents permission, and any IP allow list or proxy on the way."
                raise Misconfigured(f"{repository.name}: {refusal} {remedy}") from None
            return f"read {repository.name}"
    return "no repository to try"


async def _webhook_url(bot: Bot) -> object:
    try:
        return (await bot.github.api.getitem("/app/hook/config")).get("url")
    except Refused as refusal:
        if refusal.status_code == 404:  # it is not active
            return None
        raise


async def _webhook(bot: Bot) -> str:
    if not (public_url := bot.settings.public_url):
        return f"COWHAND_PUBLIC_URL is unset, so the bot polls every {bot.settings.poll_seconds:g} s"
    expected = f"{public_url.rstrip('/')}/webhook"
    if await _webhook_url(bot) != expected:
        raise Misconfigured(f"In the App's settings, make the webhook active with the URL {expected}.")
    await check_health(bot.github.http, public_url, "Start Cowhand, and check what forwards COWHAND_PUBLIC_URL to it.")
    for latest in await bot.github.api.getitem("/app/hook/deliveries?per_page=1"):
        if latest["status_code"] == 401:
            raise Misconfigured(
                "The last delivery was refused. Make the App's secret and COWHAND_WEBHOOK_SECRET match."
            )
        if not 200 <= latest["status_code"] < 300:
            raise Misconfigured(f"The last delivery failed ({latest['status']}). Can GitHub reach {expected}?")
        return "the last delivery arrived"
    return "no delivery has been sent yet"
