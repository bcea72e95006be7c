import time

import pytest

from bot.text.hidden import visible
from bot.text.mentions import calls_bot, request_text
from bot.text.outgoing import defuse


def seconds(text):
    start = time.process_time()
    visible(text), calls_bot(text, "cowhand"), request_text(text, "cowhand"), defuse(text)
    return time.process_time() - start


@pytest.mark.parametrize("unit", ["> ", "- ", "<!--", '<a b="', "<b hidden>", "@cowhand ", "`a``", " ", "_", "[^"])
def test_time_grows_in_step_with_length(unit):
    short, long = (min(seconds(unit * (size // len(unit)) + "@cowhand") for _ in range(2)) for size in (1024, 8192))
    assert long < 24 * short + 0.05
