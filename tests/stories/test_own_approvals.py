"""Cowhand is no way round review, and its commits say who asked for them."""

import pytest

from cowhand.testing.model import bash, say
from tests.world import FILES, FIX, MAIN_JOB, OPEN, commit, git

PULL = 2


async def verdicts(world):
    await world.quiet()
    return [(each["user"]["login"], each["state"]) for each in await world.maintainer.get(f"pulls/{PULL}/reviews")]


def require_by_ruleset(repo):
    repo.add_rule("pull_request", "~DEFAULT_BRANCH", required_approving_review_count=1)


def require_by_protection(repo):
    repo.protected_branches.add("main")
    repo.required_approvals["main"] = 1


@pytest.mark.parametrize("require_an_approval", [require_by_ruleset, require_by_protection])
async def test_the_requesters_approval_is_dismissed_and_a_reviewers_stands(world, require_an_approval):
    require_an_approval(world.repo)
    world.repo.permissions["colleague"] = "write"
    colleague = world.person("colleague")
    await world.work(*MAIN_JOB, commit("echo more >> README.md"), bash("git push -q"), say("Done."))
    await colleague.review(PULL, "Say more.", "REQUEST_CHANGES")
    await world.rested(PULL, turns=2)
    await world.tell(PULL, "/cowhand stop")

    await world.maintainer.review(PULL, event="APPROVE")
    await colleague.review(PULL, event="APPROVE")

    assert (await verdicts(world))[1:] == [("maintainer", "DISMISSED"), ("colleague", "APPROVED")]


async def test_whoever_asked_for_the_last_push_is_barred_where_the_base_bars_its_pusher(world):
    world.repo.add_rule("pull_request", "main", require_last_push_approval=True)
    world.repo.permissions["colleague"] = "write"
    await world.work(*MAIN_JOB, commit("echo more >> README.md"), bash("git push -q"), say("Done."))
    await world.person("colleague").comment(PULL, "@cowhand say more")
    await world.rested(PULL, turns=2)

    await world.person("colleague").review(PULL, event="APPROVE")

    assert await verdicts(world) == [("colleague", "DISMISSED")]


async def test_an_approval_stands_until_the_base_requires_one(world):
    await world.push("release", {"notes": "x"})
    world.repo.add_rule("pull_request", "release", required_approving_review_count=1)
    await world.work(*MAIN_JOB)
    await world.maintainer.review(PULL, event="APPROVE")
    assert await verdicts(world) == [("maintainer", "APPROVED")]

    await world.maintainer.patch(f"pulls/{PULL}", base="release")

    assert await verdicts(world) == [("maintainer", "DISMISSED")]


async def test_a_repository_can_let_the_requester_approve(start):
    world = await start(files=FILES | {".github/cowhand.yml": "requester_may_approve: true"})
    require_by_ruleset(world.repo)
    await world.work(*MAIN_JOB)

    await world.maintainer.review(PULL, event="APPROVE")

    assert await verdicts(world) == [("maintainer", "APPROVED")]


async def test_where_cowhand_may_not_dismiss_it_says_so_once(world):
    require_by_protection(world.repo)
    world.repo.restricts_dismissals = True
    await world.work(*MAIN_JOB)

    await world.maintainer.review(PULL, event="APPROVE")
    await world.quiet()
    await world.maintainer.check((await world.maintainer.get(f"pulls/{PULL}"))["head"]["sha"], "tests", "success")
    await world.quiet()

    assert sum("still needs a review" in each for each in await world.maintainer.bot_comments(PULL)) == 1


async def test_each_commit_names_who_asked_for_it_and_the_repositorys_hooks_still_run(start):
    hook = '#!/bin/sh\necho "Checked-by: hook" >> "$1"\n'
    world = await start(files=FILES | {".github/cowhand.yml": "sign_off: true", ".hooks/commit-msg": hook})
    world.repo.permissions["colleague"] = "write"
    install = bash("chmod +x .hooks/*; git config core.hooksPath .hooks")
    unchecked = bash("echo more >> README.md; git commit -qam More --no-verify; git push -q")
    await world.work(install, FIX, OPEN, say("Done."), unchecked, say("Done."))
    await world.person("colleague").comment(PULL, "@cowhand say more")
    await world.rested(PULL, turns=2)

    async def trailers(commit):
        lines = await git(world.repo.path, "log", "-1", "--format=%(trailers)", commit)
        return [line.partition(" <")[0] for line in lines.splitlines()]

    branch, signed = "cowhand/1-the-answer-is-wrong", "Signed-off-by: cowhand[bot]"
    assert await trailers(f"{branch}~") == ["Co-authored-by: maintainer", signed, "Checked-by: hook"]
    assert await trailers(branch) == ["Co-authored-by: colleague", signed]
    account = world.github.accounts["maintainer"]
    assert f"<{account.id}+maintainer@users.noreply." in await git(world.repo.path, "log", branch)
