import time

import pytest

from bot.text.commands import parse_command
from bot.text.hidden import visible
from bot.text.mentions import calls_bot
from bot.text.outgoing import defuse


def seconds(text):
    start = time.process_time()
    visible(text), calls_bot(text, "cowhand"), parse_command(text, "cowhand"), defuse(text)
    return time.process_time() - start


MARKUP = ["> ", "- ", "<!--", '<a b="', "<b hidden>", "@cowhand ", "`a``", " ", "_", "[^"]
LINES = ["\n", "/cowhand stop\n", "@cowhand plan a\nb\n", "a: b\n", "On 1 <a@b.c> wrote:\n> a\n\n", "Jane Doe\n"]


@pytest.mark.parametrize("unit", [*MARKUP, *LINES])
def test_time_grows_in_step_with_length(unit):
    short, long = (min(seconds(unit * (size // len(unit)) + "@cowhand") for _ in range(2)) for size in (1024, 8192))
    assert long < 24 * short + 0.05
