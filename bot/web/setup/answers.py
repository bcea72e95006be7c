"""Understands the registration form as people fill it in."""

import re

from bot.web.setup.progress import Answers
from cowhand.errors import Misconfigured

LONGEST_NAME = 34
HOST = r"[a-z0-9.-]+(?::\d{1,5})?"


def understand(typed: Answers, default_github: str) -> Answers:
    if not 0 < len(typed.name) <= LONGEST_NAME:
        raise Misconfigured(f"The App's name has from 1 to {LONGEST_NAME} characters.")
    github = _site(typed.github or default_github)
    return Answers(organisation=_organisation(typed.organisation, github), name=typed.name, github=github)


def _site(typed: str) -> str:
    if not (address := re.fullmatch(rf"(?:(https?)://)?(?:www\.(?=github.com))?({HOST})(?:/.*)?", typed.lower())):
        raise Misconfigured("GitHub's address should look like https://github.com.")
    return f"{address[1] or 'https'}://{address[2]}"


def _organisation(typed: str, github: str) -> str:
    """From its name, one of its repositories, or the address of any of its pages."""
    path = typed.removeprefix("@")
    address = re.match(rf"(?:[a-z]+://)?(?:git@|www\.)?({HOST})[/:]", path, re.IGNORECASE)
    if address and ("." in address[1] or "://" in address[0]):  # no account's name has a dot
        host = address[1].lower()
        if not github.endswith(f"//{host}"):
            raise Misconfigured(f"That organisation is on {host}, but GitHub's address is given as {github}.")
        path = re.sub(r"^(orgs|organizations)/", "", path[address.end() :])
    name = re.split(r"[/?#]", path)[0]
    if typed and not re.fullmatch(r"[\w-]{1,39}", name, re.ASCII):
        raise Misconfigured("Give the organisation as it is in its address on GitHub: letters, digits and dashes.")
    return name
