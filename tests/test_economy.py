"""When a cache refresh, a compaction or a word about the budget pays."""

import math
from itertools import count

import pytest

from cowhand import events as e
from cowhand.config.settings import Price
from cowhand.store.money import PRICES
from tests.life_cycle.samples import RUNNING, ended, message, pull, pushed, state_after
from worker.models.economy import chance_of_asking_again, is_dear_to_reread, is_time_to_mention, is_worth_refreshing

OPUS = PRICES["claude-opus-5-6"]
FREE = Price(input=0, output=0, cache_read=0)
BEGUN = (message(), RUNNING)


def refreshes(events, tokens=100_000, price=OPUS):
    chance = chance_of_asking_again(state_after(*events))
    return next(done for done in count() if not is_worth_refreshing(tokens, price, done, chance))


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (BEGUN, 15),
        ((*BEGUN, pushed(), ended(), e.PullChanged(pull=pull(waiting_for="checks"))), 9),
        ((*BEGUN, e.QuestionAsked(question="Which?"), ended("requires_action")), 2),
        ((*BEGUN, ended()), 0),
        ((*BEGUN, ended("budget_reached")), 0),
        ((*BEGUN, e.UserInterrupt(reason="asked")), 0),
    ],
    ids=["command", "checks", "person", "answered", "cap", "stop"],
)
def test_the_cache_is_kept_for_as_long_as_the_wait_makes_it_pay(events, expected):
    assert refreshes(events) == expected


def test_a_prompt_that_is_cheap_to_send_again_is_left_to_lapse():
    assert refreshes(BEGUN, tokens=5000) == 0
    assert refreshes(BEGUN, price=FREE) == 0


@pytest.mark.parametrize(
    ("price", "point"),
    [(OPUS, 200_000), (PRICES["claude-sonnet-5-6"], 400_000), (Price(input=4, output=20, cache_read=4), 150_000)],
)
def test_the_point_of_compaction_follows_the_price_above_a_floor(price, point):
    assert not is_dear_to_reread(point - 1, price)
    assert is_dear_to_reread(point + 1, price)
    assert not is_dear_to_reread(10**6, FREE)


def test_the_budget_is_mentioned_when_low_and_then_as_it_halves():
    mentions = [math.inf]
    for cents in range(1000, -100, -20):
        if is_time_to_mention(cents / 100, 10, mentions[-1]):
            mentions.append(cents / 100)
    assert mentions[1:] == [2.4, 1, 0.4]
