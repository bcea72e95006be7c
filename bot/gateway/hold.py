"""The diff that a writer reads before approving a push."""

from bot.forge.git import PLAIN_DIFF, Git
from bot.gateway.rules import Declined, paths_by_commit
from cowhand.session.timeline import printable

LARGEST_HELD_DIFF = 2**21
HELD = (
    "held until a writer approves this commit, and then Cowhand pushes it. Nothing is wrong, so do not push it "
    "again. Finish what else there is to do, and end your turn by saying what the change does"
)


async def diff_to_approve(git: Git, base: str, current: str | None, new: str) -> str:
    # After a merge, a diff from the branch's last commit would be mostly the base's own changes.
    is_linear = current and not await git.text("rev-list", "--merges", f"{current}..{new}")
    span = f"{current}..{new}" if is_linear else f"refs/heads/{base}...{new}"
    patch = (*PLAIN_DIFF, "--text", "--patch", "-M")
    # Where a file changes twice, the sum can hide what one commit added and another took out.
    paths = await paths_by_commit(git, new)
    each_patch = (*patch, "--cc") if len(paths) > len(set(paths)) else ()
    heading = "--format=commit %h by %an <%ae>%n%w(0,4,4)%B"
    commands = [
        ("diff", *patch, "--stat", span),
        ("log", "--reverse", heading, *each_patch, new, "--not", "--branches"),
    ]
    diff = "\n\n".join([await git.text(*command, limit=LARGEST_HELD_DIFF) for command in commands])
    if len(diff.encode()) >= LARGEST_HELD_DIFF - 1:
        raise Declined("this push needs a writer's approval, and its diff is too large to read", "push it in parts")
    return printable(diff)
