"""A progress bar on stderr, with lines that can be printed above it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from cowhand.session.timeline import one_line


def say(line: str) -> None:
    _clear_the_bar()
    click.echo(one_line(line, 400), err=True)


def print_result(line: str) -> None:
    _clear_the_bar()
    click.echo(line)


def _clear_the_bar() -> None:
    if sys.stderr.isatty():
        click.echo("\r\x1b[K", err=True, nl=False)


@contextmanager
def progress_bar(label: str, length: int) -> Iterator[Callable[[], None]]:
    """Yields what to call after each step."""
    with click.progressbar(length=length, label=label, show_pos=True, file=sys.stderr) as bar:
        yield lambda: bar.update(1)
