"""The command line. Each command imports what it needs when it runs, so that the others start quickly."""

import click

from cowhand.cli import data, eval, hands, local, login, notes, serve, sessions, spending, standins, vault


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cowhand")
def main() -> None:
    """Label an issue, get a pull request. Try `cowhand demo` first."""


for module in (serve, local, eval, sessions, spending, notes, hands, vault, login, data, standins):
    for command in module.COMMANDS:
        main.add_command(command)
