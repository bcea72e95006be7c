"""Polling asks about busy repositories in every round, and about all the others in turn."""

from bot.forge.model import RepositoryInfo
from bot.intake.label import delay_of
from bot.intake.rota import REQUESTS_A_MINUTE, Rota, signs_of

START = 1_800_000_000
ROUND_SECONDS = 10


def repositories(count):
    return [
        RepositoryInfo(id=number, full_name=f"acme/r{number}", private=True, default_branch="main", pushed_at=1)
        for number in range(count)
    ]


def go_round(rota, listed, now):
    rota.update(listed, now, {})
    due = rota.due(listed)
    for each in due:
        rota.entries[each.id].polled_at = now
        rota.entries[each.id].signs = signs_of(each)
    rota.spend(len(due))
    return [each.id for each in due]


def test_among_thousands_a_busy_repository_is_in_every_round_and_none_is_starved():
    listed, rota = repositories(2000), Rota()
    rota.update(listed, START, {})
    rota.entries[1999].talked_at = START

    rounds = [go_round(rota, listed, START + number * ROUND_SECONDS) for number in range(36)]

    assert all(1999 in each for each in rounds)
    assert len({number for each in rounds for number in each}) == 2000
    assert sum(map(len, rounds)) <= REQUESTS_A_MINUTE * 6.25


def test_a_quiet_repository_with_a_new_issue_or_push_goes_to_the_front():
    listed, rota = repositories(2000), Rota()
    first, second, *_ = go_round(rota, listed, START)
    listed[first] = listed[first].model_copy(update={"open_threads": 1})
    listed[second] = listed[second].model_copy(update={"pushed_at": START})

    assert set(go_round(rota, listed, START + ROUND_SECONDS)[:2]) == {first, second}


def test_a_clock_that_is_set_back_skips_nothing():
    listed, rota = repositories(3), Rota()
    go_round(rota, listed, START)

    assert len(go_round(rota, listed, START - 3600)) == 3
    assert all(entry.cursor <= START - 3600 for entry in rota.entries.values())


def test_labels_at_a_first_start_leave_most_of_the_hours_writes_to_people():
    in_the_first_hour = [rank for rank in range(2000) if delay_of(rank) < 3600]

    assert delay_of(0) == 0 and len(in_the_first_hour) < 250
