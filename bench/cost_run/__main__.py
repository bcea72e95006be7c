"""Bills one pull request by the model stand-in's cache rules, for Cowhand and for Claude Code."""

import asyncio
import logging
import tempfile
from pathlib import Path

import click

from bench.cost_run import ours, peer
from bench.cost_run.job import Job
from cowhand.telemetry import configure_logging


async def compare(root, job):
    dollars, compactions = await ours.bill(root / "ours", job)
    never_lapsed, _ = await ours.bill(root / "ideal", job, time_passes=False)
    theirs = await peer.bill(root / "peer", job)
    click.echo(
        f"{job.steps} steps, CI {'fails once' if job.ci_fails else 'passes'}: "
        f"Cowhand ${dollars:.2f} with {compactions} compactions, Claude Code ${theirs:.2f} ({dollars / theirs:.2f}), "
        f"Cowhand if the cache never lapsed ${never_lapsed:.2f} ({dollars / never_lapsed:.2f})"
    )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--steps", "sizes", multiple=True, default=[10, 65, 400], type=click.IntRange(10))
@click.option("--ci-fails/--ci-passes", default=True, help="Whether the first run of CI fails.")
def main(sizes, ci_fails):
    configure_logging(logging.ERROR)
    for steps in sizes:
        with tempfile.TemporaryDirectory(prefix="cowhand-cost-") as root:
            asyncio.run(compare(Path(root), Job(steps, ci_fails)))


main()
