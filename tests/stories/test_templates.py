"""The pull request template is the one that a person would be given."""

from bot.reading.files import read_repository_files
from tests.deployments import InProcess
from tests.world import FILES


async def test_the_repositorys_own_comes_first_and_then_a_public_owners(start):
    world = await start(deployment=InProcess)
    shared = await world.add_repository("acme/.github", {"docs/PULL_REQUEST_TEMPLATE.md": "\ufeffThe owner's\r\n"})
    await world.quiet()
    forge = world.cowhand.stack.bot.forge

    async def template(name, files):
        await world.add_repository(name, FILES | files)
        await world.quiet()
        found = await read_repository_files(await forge.find_repo(name), world.settings())
        return found.pull_request_template

    assert await template("acme/none", {}) == "The owner's"
    assert await template("acme/text", {"docs/pull_request_template.txt": "Ours"}) == "Ours"
    assert await template("acme/empty", {".github/pull_request_template.md": ""}) == ""
    several = {".github/PULL_REQUEST_TEMPLATE/bug.md": "Cause:", ".github/PULL_REQUEST_TEMPLATE/feature.md": "Why:"}
    choice = await template("acme/several", several)
    assert "the one that fits" in choice and "bug.md]\nCause:" in choice and "feature.md]\nWhy:" in choice

    await world.work()
    assert "The owner's" in world.model.requests[0].system
    shared.private = True
    assert await template("acme/hidden", {}) is None
