"""The command that measures the agent."""

import math
from pathlib import Path
from typing import Any

import click

from cowhand.cli.support import asynchronous

DOLLARS = click.FloatRange(0, math.inf, min_open=True, max_open=True)
EFFORTS = click.Choice(["low", "medium", "high", "xhigh", "max"], case_sensitive=False)


@click.command("eval")
@click.option("--repo", "address", metavar="PATH_OR_URL", help="Default: the current directory.")
@click.option("--last", type=click.IntRange(1), metavar="N", help="How many tasks. Default: 10, or all of --tasks.")
@click.option(
    "--tasks",
    "tasks_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Read tasks from SWE-bench's JSON Lines, in place of mining them.",
)
@click.option("--model", "models", multiple=True, metavar="NAME", help="Can repeat. Default: COWHAND_MODEL.")
@click.option("--effort", "efforts", multiple=True, type=EFFORTS, help="Can repeat.")
@click.option("--harness", "harnesses", multiple=True, metavar="NAME", help="Can repeat: default, claude-code.")
@click.option("--self-review", "self_reviews", multiple=True, type=bool, metavar="yes|no", help="Can repeat.")
@click.option("--budget", type=DOLLARS, metavar="DOLLARS", help="The cap on all runs together.")
@click.option("--run-budget", type=DOLLARS, metavar="DOLLARS", help="The cap on each run. Default: COWHAND_BUDGET.")
@click.option("--parallel", type=click.IntRange(1, 64), default=4, show_default=True, help="Tasks at once.")
@click.option(
    "--predictions", type=click.Path(dir_okay=False, path_type=Path), help="Write SWE-bench's predictions here."
)
@click.option("--fresh", is_flag=True, help="Mine and run again, in place of resuming.")
@click.option("--dry-run", "is_dry_run", is_flag=True, help="Only list the tasks. It needs no key.")
@click.option("--json", "as_json", is_flag=True, help="One line for each run, or with --dry-run for each task.")
@asynchronous
async def evaluate(**options: Any) -> None:
    """Measure how much of a repository's own past work the agent gets right, and at what price.

    Each task is a past change whose tests failed before it and passed after. To resume, give the same command again.

    Example: cowhand eval --repo ~/src/shop --last 20 --budget 50
    """
    from cowhand.cli.evaluation.command import run_evaluation
    from cowhand.cli.evaluation.options import Options

    await run_evaluation(Options(**options))


COMMANDS = [evaluate]
