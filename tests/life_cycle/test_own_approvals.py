"""Who may not approve a pull request that Cowhand has pushed to."""

import pytest

from bot.forge.model import ReviewRule
from bot.reconcile.own_approvals import authors_of
from cowhand import events as e
from tests.life_cycle.samples import NAME, message, pull, pushed


@pytest.mark.parametrize("excludes_last_pusher", [False, True])
def test_on_a_colleagues_pull_request_only_a_rule_about_the_last_push_bars_whoever_asked(excludes_last_pusher):
    theirs, request = pull(own=False), message()
    rule = ReviewRule(requires_approval=True, excludes_last_pusher=excludes_last_pusher)
    barred = {request.author.lower()} if excludes_last_pusher else set()
    for history in ([e.PullChanged(pull=theirs), request, pushed()], [request, pushed(), e.PullChanged(pull=theirs)]):
        assert authors_of(theirs.number, NAME, history, rule) == barred
