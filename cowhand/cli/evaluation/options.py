"""What was asked for on the command line."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import click

from cowhand.cli.evaluation.records import Candidate
from cowhand.config.settings import Settings
from cowhand.errors import Failure
from cowhand.store.money import price_of
from worker.harness import find_harness

USUAL_TASKS = 10


@dataclass(frozen=True)
class Options:
    address: str | None
    last: int | None
    tasks_file: Path | None
    models: tuple[str, ...]
    efforts: tuple[str, ...]
    harnesses: tuple[str, ...]
    self_reviews: tuple[bool, ...]
    budget: float | None
    run_budget: float | None
    parallel: int
    predictions: Path | None
    fresh: bool
    is_dry_run: bool
    as_json: bool

    def candidates(self, settings: Settings) -> list[Candidate]:
        """Every combination, once."""
        choices = product(
            self.models or [settings.model],
            self.efforts or [None],
            self.harnesses or ["default"],
            self.self_reviews or [False],
        )
        return [
            Candidate(model=model, effort=effort, harness=harness, self_review=self_review)
            for model, effort, harness, self_review in dict.fromkeys(choices)
        ]

    def cap_on_a_run(self, settings: Settings) -> float:
        return self.run_budget or min(settings.budget, settings.max_budget)

    def check(self, settings: Settings) -> None:
        """Mining takes minutes, so a mistake is named before it."""
        if self.budget and not self.budget > 0:  # click lets "nan" through
            raise click.UsageError("--budget has to be a number of dollars.")
        if not self.cap_on_a_run(settings) <= settings.max_budget:
            raise click.UsageError(f"--run-budget can be at most COWHAND_MAX_BUDGET, which is {settings.max_budget:g}.")
        if self.predictions and not os.access(self.predictions.parent, os.W_OK):
            raise click.UsageError(f"--predictions: nothing can be written in {self.predictions.parent}.")
        if self.predictions and self.tasks_file and self.predictions.resolve() == self.tasks_file.resolve():
            raise click.UsageError("--predictions would overwrite --tasks.")
        if "claude-code" in self.harnesses and not find_spec("claude_agent_sdk"):
            raise click.UsageError("--harness claude-code needs an extra: install cowhand[claude-code].")
        try:
            for candidate in self.candidates(settings):
                price_of(candidate.model, settings)
                find_harness(candidate.harness)
        except Failure as failure:
            raise click.UsageError(f"{failure} {failure.next_step.replace('`harness`', '--harness')}") from None
