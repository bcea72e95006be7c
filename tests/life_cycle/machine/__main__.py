import time

import click

from tests.life_cycle.machine.running import run

BATCH = 1000  # Hypothesis remembers every history of a run, so a long one is made of several


@click.command()
@click.option("--histories", default=100_000, show_default=True)
@click.option("--seed", default=0, show_default=True, help="Of the first thousand. Each further thousand has the next.")
def main(histories, seed):
    """Checks the life cycle's invariants on random histories. The first that breaks one is shrunk and printed."""
    done = 0
    while done < histories:
        print(f"seed {seed}: ", end="", flush=True)
        done += run(min(BATCH, histories - done), seed)
        print(f"{done} histories have passed, in {time.process_time():.0f} s of CPU", flush=True)
        seed += 1


main()
