"""A session on any git remote, with no GitHub."""

import os
import re
from contextlib import suppress

from bot.gateway.cache import without_credentials
from bot.gateway.git import Git, GitError
from bot.github.errors import Refused, Unavailable
from bot.repository_files import CONFIG_NAMES, INSTRUCTION_NAMES, join_instructions
from bot.runtime import Bot
from cowhand import events as e
from cowhand.config.file import parse_config
from cowhand.config.grant import Grant, Repository, branch_name, under_ceiling
from cowhand.config.repository import Config
from cowhand.errors import Misconfigured
from cowhand.store.log import create_session

AUTHOR = e.Author(name="Cowhand", email="cowhand@localhost")


async def open_remote(bot: Bot, address: str) -> Repository:
    if os.path.exists(os.path.expanduser(address)):
        address = os.path.realpath(os.path.expanduser(address))
    elif re.match(r"https?://[^/]*:[^/@]*[^/@\d][^/@]*/.*@", address, re.IGNORECASE):
        raise Misconfigured("In a URL's password, write / as %2F.")
    url = without_credentials(address)
    bot.git.addresses[url] = address
    name = re.sub(r"[^\w.-]", "-", re.split(r"[/:]", url.rstrip("/").removesuffix("/.git"))[-1], flags=re.ASCII)
    repository = Repository(name=f"local/{name.removesuffix('.git').strip('.') or 'repo'}", url=url, default_branch="")
    try:
        git = await bot.git.refresh(repository)
        listing = await bot.git.upstream(git, repository, "read", ["ls-remote", "--symref"], "HEAD")
    except (Refused, Unavailable) as error:
        raise Misconfigured(f"Cannot read {url}: {str(error).partition(': ')[2]}") from None
    if not (head := re.search(r"^ref: refs/heads/(.+)\tHEAD\n", listing)):
        raise Misconfigured(f"{url} has no commits, or its HEAD is not on a branch.")
    return repository.model_copy(update={"default_branch": head[1]})


async def _files(git: Git, branch: str, names: tuple[str, ...]) -> dict[str, bytes]:
    paths = (await git.text("ls-tree", "-z", "--name-only", f"refs/heads/{branch}", ".", ".github/")).split("\0")
    found = {}
    for path in sorted((path for path in paths if path.lower() in names), key=lambda p: names.index(p.lower())):
        with suppress(GitError):  # a directory
            found[path] = await git.output("cat-file", "blob", f"refs/heads/{branch}:{path}", limit=2**20)
    return found


async def configure(bot: Bot, grant: Grant, config: Config | None = None) -> e.SessionConfigured:
    git, branch = bot.git.git(grant.repositories[0]), grant.base
    if not await git.heads(branch):
        raise Misconfigured(f"{grant.repositories[0].url} no longer has {branch}, which this session started from.")
    configs = (parse_config(data, path) for path, data in (await _files(git, branch, CONFIG_NAMES)).items())
    return e.SessionConfigured(
        grant=grant,
        config=under_ceiling(config or next(configs, Config()), bot.settings),
        instructions=join_instructions(list((await _files(git, branch, INSTRUCTION_NAMES)).values())),
    )


async def start_session(
    bot: Bot, session_id: str, repository: Repository, title: str, config: Config | None = None
) -> None:
    """The session is in a pool of its own: only the process that has its remote's credentials can run it."""
    grant = Grant(repositories=[repository], branch="", base=repository.default_branch)
    configured = await configure(bot, grant, config)
    branch = branch_name(configured.config.branch_prefix, session_id[:6], title)
    configured.grant = grant.model_copy(update={"branch": branch})
    created = e.SessionCreated(title=title, author=AUTHOR, harness=configured.config.harness)
    await bot.database.write(lambda c: create_session(c, session_id, created, configured, pool=session_id))
