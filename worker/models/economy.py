"""When it pays to keep a prompt in the cache, to compact, and to speak of the budget. Pure functions."""

from cowhand.config.settings import Price
from cowhand.session.state import State
from cowhand.session.waits import waits_of
from cowhand.store import money

# How likely a session is to ask the model again soon, by what it waits for.
AFTER_WORK = 1.0
AFTER_CHECKS = 0.4
AFTER_A_PERSON = 0.1
MOST_REFRESHES = 15  # an hour
LEAST_SAVING = 0.05  # dollars

MOST_REREADING = 0.04  # dollars a step
LEAST_CONTEXT = 150_000  # tokens: forgetting has a cost too, which no price list shows

LOW_BUDGET_SHARE = 0.25


def chance_of_asking_again(state: State) -> float:
    if state.stopped or state.stopping:
        return 0
    if state.status != "idle":  # a command is running, or a delegated task
        return AFTER_WORK
    if any(pull.is_open and pull.waiting_for == "checks" for pull in state.pulls.values()):
        return AFTER_CHECKS
    if any(wait.kind not in ("failure", "cap") for wait in waits_of(state)):
        return AFTER_A_PERSON
    return 0


def is_worth_refreshing(tokens: int, price: Price, refreshes: int, chance: float) -> bool:
    """All the refreshes of one wait may cost as much as they are expected to save."""
    hit = money.cost_of({"cache_read_input_tokens": tokens}, price)
    saving = money.cost_of({"cache_creation_input_tokens": tokens}, price) - hit
    if saving < LEAST_SAVING or refreshes >= MOST_REFRESHES:
        return False
    return (refreshes + 1) * hit <= chance * saving


def is_dear_to_reread(tokens: int, price: Price) -> bool:
    return tokens > LEAST_CONTEXT and money.cost_of({"cache_read_input_tokens": tokens}, price) > MOST_REREADING


def is_time_to_mention(left: float, budget: float, last_mentioned: float) -> bool:
    """When little is left, and again each time that it has halved."""
    return 0 < left < min(budget * LOW_BUDGET_SHARE, last_mentioned / 2)
