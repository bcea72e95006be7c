import pytest
from hypothesis import given

from bot.text.lines import joined, read_lines
from bot.text.mentions import calls_bot, without_call
from tests.text.strategies import markdown, quick


@pytest.mark.parametrize(
    "body",
    [
        "@cowhand fix",
        "Please, @CowHand.",
        "@cowhand[bot] fix",
        "/COWHAND fix",
        "Could you look? /cowhand",
        "\ufeff/cowhand\xa0fix\r\n",
        "**@cowhand** fix",
        "_@cowhand_ fix",
        "(@cowhand)",
        "@cowhand修复",
        "&#64;cowhand fix",
        "> earlier\r\n\r\n@cowhand fix",
        "<blockquote>earlier</blockquote>\n\n@cowhand fix",
        "```\nlog\n```\n@cowhand fix",
        "a stray ` and @cowhand",
        "<details><summary>@cowhand fix</summary></details>",
        "- [ ] @cowhand fix",
        "| a |\n|-|\n| @cowhand |",
        "- " * 40 + "deep\n\n@cowhand fix",
    ],
)
def test_a_call(body):
    assert calls_bot(body, "cowhand")


@pytest.mark.parametrize(
    "body",
    [
        None,
        "",
        "> @cowhand fix\n\nthanks",
        "> earlier\n@cowhand fix",
        "- > @cowhand fix",
        "> " * 50 + "@cowhand fix",
        "<BLOCKQUOTE>\n\n<blockquote>a</blockquote>\n\n@cowhand fix\n\n</BLOCKQUOTE>",
        "`@cowhand`",
        "<code>@cowhand</code>",
        "```\n/cowhand fix",
        "    @cowhand fix",
        "<!-- @cowhand fix -->",
        "<!--\n\n@cowhand fix",
        "<div>\n<!--\n\n@cowhand fix",
        '[a](@cowhand "@cowhand") ![@cowhand](b)',
        '<a title="@cowhand">a</a>',
        "[unused]: @cowhand",
        "| a |\n|-|\n| b | @cowhand |",
        "https://a.test/@cowhand https://a.test/?q=@cowhand https://a.test/cowhand",
        "src/cowhand ./cowhand ~/cowhand node_modules/@cowhand `a`/cowhand",
        "me@cowhand.test me@cowhand",
        "@cowhand/utils @cowhand-two @cowhands @cowhand_two /cowhand/x /cowhand.yml",
    ],
)
def test_not_a_call(body):
    assert not calls_bot(body, "cowhand")


def test_the_slug_names_the_mention_but_not_the_command():
    assert [calls_bot(body, "acme-bot") for body in ("@acme-bot", "/cowhand", "@cowhand")] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("@cowhand", ""),
        ("@cowhand stop", "stop"),
        ("\n@COWHAND[bot]:\xa0stop\n\n", "stop"),
        ("**@cowhand** - stop", "stop"),
        ("stop, @cowhand!", "stop"),
        ("/cowhand budget\xa020 ", "budget 20"),
        ("@cowhand stop using tabs", "stop using tabs"),
        ("@cowhand .gitignore is wrong", ".gitignore is wrong"),
        ("ask @cowhand to stop", "ask @cowhand to stop"),
        ("@cowhand/utils stop", "@cowhand/utils stop"),
        ("@cowhand run\n```\n> a\n```", "run\n```\n> a\n```"),
    ],
)
def test_what_is_asked_is_the_text_without_its_call(body, expected):
    assert without_call(body, "cowhand") == expected


@quick
@given(markdown)
def test_line_ends_marks_and_case_change_nothing(body):
    untidy = "\ufeff\r\n" + body.replace("\n", "\r\n") + "\r\n"
    assert calls_bot(untidy.upper(), "cowhand") == calls_bot(body, "cowhand")
    assert joined(read_lines(untidy, "cowhand")) == joined(read_lines(body, "cowhand"))


@quick
@given(markdown)
def test_a_quote_never_calls(body):
    assert not calls_bot("> " + body.replace("\n", "\n> "), "cowhand")
