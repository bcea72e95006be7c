import pytest

from bot.text.commands import parse_command


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("/cowhand stop", ("stop", "")),
        ("\ufeff\r\n@Cowhand\xa0 STOP!!\r\n\r\n", ("stop", "")),
        ("@cowhand please stop.", ("stop", "")),
        ("@cowhand **stop**", ("stop", "")),
        ("**/cowhand stop**", ("stop", "")),
        ("/cowhand stop\n\nOn Mon, 4 Jan, cowhand[bot] <a@example.com>\nwrote:\n> Working", ("stop", "")),
        ("> **Waiting for approval.**\n\n/cowhand approve", ("approve", "")),
        ("@cowhand status?", ("status", "")),
        ("@cowhand review this PR, please", ("review", "this PR")),
        ("/cowhand budget: $12.50.", ("budget", "$12.50")),
        ("/cowhand budget 20 USD", ("budget", "20")),
        ("/cowhand budget", ("budget", "")),
        ("/cowhand allow `files.example.com`", ("allow", "files.example.com")),
        ("/cowhand plan", ("plan", "")),
        ("@cowhand Plan a migration\r\nto the new API", ("plan", "")),
        ("@cowhand **plan** the migration", ("plan", "")),
        ("@cowhand stop using tabs", None),
        ("@cowhand approve, but rename it first", None),
        ("@cowhand approve?", None),
        ("@cowhand review the error handling and fix it", None),
        ("@cowhand plan B is better", None),
        ("@cowhand plan looks good", None),
        ("@cowhand plan.md is out of date", None),
        ("@cowhand planning is broken", None),
        ("@cowhand allow empty names", None),
        ("@cowhand budget page crashes", None),
        ("`/cowhand approve`", None),
        ("stop", None),
    ],
)
def test_a_command_is_the_whole_message(body, expected):
    assert parse_command(body, "cowhand") == expected


def test_on_an_issue_review_this_is_a_request():
    assert parse_command("@cowhand review this", "cowhand", is_pull_request=False) is None
