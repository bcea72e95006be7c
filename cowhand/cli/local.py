"""Commands that work on any git remote, with no GitHub."""

from pathlib import Path

import click

from cowhand.cli.support import asynchronous


@click.command()
@click.argument("task", required=False)
@click.option("--repo", "address", metavar="PATH_OR_URL", help="Default: the current directory.")
@click.option("--resume", metavar="SESSION", help="Go on with an earlier run; TASK is then a follow-up.")
@click.option("--budget", type=click.FloatRange(0, min_open=True), help="The session's cap in dollars.")
@asynchronous
async def run(task: str | None, address: str | None, resume: str | None, budget: float | None) -> None:
    """Do a task on any git remote, and leave a branch there.

    Example: cowhand run "Fix the rounding in totals" --repo ~/src/shop
    """
    task = (task or "").strip()
    if not task and not resume:
        raise click.UsageError("Give a task, or --resume.")

    from cowhand.cli.plain import run_task

    await run_task(task, address, resume, budget)


@click.command()
@click.option("--repo", "directory", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path))
@asynchronous
async def check(directory: Path) -> None:
    """Try the work tree's .github/cowhand.yml in a real sandbox: setup, start, the tests and verify.

    It prints the recipe, as YAML that can be committed.

    The code is that of the last commit. No model is asked, and no key is needed.
    """
    from cowhand.cli.check import check_config

    await check_config(directory)


COMMANDS = [run, check]
