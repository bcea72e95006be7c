"""How a repository's sandbox is made, worked out from its default branch."""

import base64
import hashlib
import json
from dataclasses import dataclass

from cachetools import LRUCache

from cowhand.config.repository import Config
from cowhand.service import trusted_certificates
from worker.environment import inputs
from worker.environment.infer import DEFAULT_IMAGE, recipe_of, stated_recipe
from worker.environment.recipe import Recipe
from worker.session import LeasedSession
from worker.workspace.indexes import index_notes, usable_indexes

CA_BUNDLE = "$HOME/.ca-bundle.pem"
CA_VARIABLES = (
    "SSL_CERT_FILE GIT_SSL_CAINFO PIP_CERT REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO "
    "npm_config_cafile"
)


@dataclass(frozen=True)
class Reading:
    recipe: Recipe
    manifests: str  # a digest of the manifests and lockfiles
    inputs: str  # a digest of those, and of every other file that the recipe was read from
    has_test_files: bool


@dataclass(frozen=True)
class Plan:
    """A recipe, with what the operator and the session add to it."""

    reading: Reading
    key: str  # of the snapshot
    image: str
    env: dict[str, str]
    notes: list[str]
    heads: dict[str, str]  # where the branches that the session needs stand now
    is_setup_stated: bool  # and not inferred

    @property
    def recipe(self) -> Recipe:
        return self.reading.recipe


_readings: LRUCache[tuple[str, str, bool], Reading] = LRUCache(256)


async def plan_for(session: LeasedSession, proposal: Config | None = None) -> Plan:
    """A `proposal` is a whole recipe, to which nothing inferred or configured is added."""
    settings, state = session.settings, session.state
    config = proposal or state.config
    heads: dict[str, str] = await session.runtime.gateway.ask(session.lease, "/source/heads")
    reading = await _read(session, heads[state.repository.default_branch], config, is_whole=proposal is not None)
    recipe = reading.recipe
    certificates = trusted_certificates(settings)
    env = dict.fromkeys(CA_VARIABLES.split(), CA_BUNDLE) if certificates else {}
    env |= recipe.env | settings.sandbox_env | config.env
    image = settings.sandbox_image or recipe.image or DEFAULT_IMAGE
    indexes = await usable_indexes(session)
    # Setup can read all that is granted, so a snapshot is only for sessions that are granted the same.
    granted = [(each.key, each.name) for each in state.grant.repositories]
    installed = [recipe.tools, [each.image for each in recipe.services], recipe.path, recipe.setup, recipe.build]
    shaping = [granted, image, installed, env, reading.manifests, certificates, indexes, settings.conda_channel]
    return Plan(
        reading=reading,
        key=hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()[:32],
        image=image,
        env=env,
        notes=[*recipe.notes, *index_notes(session, indexes)],
        heads=heads,
        is_setup_stated=config.setup is not None,
    )


async def _read(session: LeasedSession, commit: str, config: Config, is_whole: bool) -> Reading:
    key = commit, config.model_dump_json(), is_whole
    if reading := _readings.get(key):
        return reading
    gateway = session.runtime.gateway
    blobs: dict[str, str] = await gateway.ask(session.lease, "/source/tree", commit)

    async def fetch(paths: list[str]) -> dict[str, bytes]:
        encoded = await gateway.ask(session.lease, "/source/blobs", {path: blobs[path] for path in paths})
        return {path: base64.b64decode(data) for path, data in encoded.items()}

    reader = stated_recipe if is_whole else recipe_of
    recipe, tree = await inputs.read_tree(blobs, fetch, lambda tree: reader(tree, config))
    has_test_files = any(map(inputs.TEST_FILE.search, blobs))
    reading = _readings[key] = Reading(
        recipe, inputs.digest(blobs), inputs.digest(blobs, tree.contents), has_test_files
    )
    return reading
