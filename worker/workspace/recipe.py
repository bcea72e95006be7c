"""How a repository's sandbox is made, worked out from its default branch."""

import asyncio
import base64
import hashlib
import json
from dataclasses import dataclass

from cachetools import LRUCache

from cowhand.service import trusted_certificates
from worker.environment.infer import Environment, files_to_read, infer
from worker.session import LeasedSession
from worker.workspace.indexes import index_notes, usable_indexes
from worker.workspace.sandbox import PROXY

CA_BUNDLE = "$HOME/.ca-bundle.pem"
CA_VARIABLES = (
    "SSL_CERT_FILE GIT_SSL_CAINFO PIP_CERT REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO "
    "npm_config_cafile"
)
_inferred: LRUCache[tuple[str, bool], Environment] = LRUCache(256)


@dataclass(frozen=True)
class Recipe:
    key: str  # of the snapshot
    image: str
    setup: list[str]
    env: dict[str, str]
    agent_env: dict[str, str]
    path: list[str]
    notes: list[str]
    certificates: str | None
    heads: dict[str, str]  # where the branches that the session needs stand now


async def recipe_for(session: LeasedSession, has_images: bool) -> Recipe:
    settings, state = session.settings, session.state
    config, repository = state.config, state.repository
    heads: dict[str, str] = await session.runtime.gateway.ask(session.lease, "/source/heads")
    inferred = await _infer(session, heads[repository.default_branch], has_images)
    is_inferred = config.setup is None
    setup = inferred.setup if config.setup is None else config.setup
    certificates = trusted_certificates(settings)

    env = {"HTTP_PROXY": PROXY, "HTTPS_PROXY": PROXY, "NO_PROXY": "127.0.0.1,localhost,::1"}
    env |= {name.lower(): value for name, value in env.items()}
    env |= dict.fromkeys(CA_VARIABLES.split(), CA_BUNDLE) if certificates else {}
    env |= (inferred.env if is_inferred else {}) | settings.sandbox_env | config.env

    image = settings.sandbox_image or config.image or inferred.image
    indexes = await usable_indexes(session)
    # Setup can read all that is granted, so a snapshot is only for sessions that are granted the same.
    granted = [(each.key, each.name) for each in state.grant.repositories]
    inputs = [granted, image, setup, env, inferred.lock_digest, certificates, indexes]
    return Recipe(
        key=hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32],
        image=image,
        setup=setup,
        env=env,
        agent_env=inferred.agent_env if is_inferred else {},
        path=inferred.path if is_inferred else [],
        notes=[*(inferred.notes if is_inferred else []), *index_notes(session, indexes)],
        certificates=certificates,
        heads=heads,
    )


async def _infer(session: LeasedSession, commit: str, has_images: bool) -> Environment:
    if (commit, has_images) not in _inferred:
        gateway, lease = session.runtime.gateway, session.lease
        blobs = await gateway.ask(lease, "/source/tree", commit)
        wanted = {path: blobs[path] for path in await asyncio.to_thread(files_to_read, blobs)}
        encoded = await gateway.ask(lease, "/source/blobs", wanted) if wanted else {}
        contents = {path: base64.b64decode(data) for path, data in encoded.items()}
        _inferred[commit, has_images] = await asyncio.to_thread(infer, blobs, contents, has_images)
    return _inferred[commit, has_images]
