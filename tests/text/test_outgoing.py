import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.text.mentions import calls_bot
from bot.text.outgoing import code, defuse, fenced, fit, plain
from tests.text.strategies import markdown, quick

render = MarkdownIt("commonmark").enable("table").render


def assert_harmless(text):
    page = render(f"- before\n\n{text}\n\nafter")
    assert page.endswith("<p>after</p>\n")
    assert "<img" not in page
    assert "<!--" not in page
    prose = html.unescape(re.sub(r"(?s)<code.*?</code>|<[^>]*>", " ", page))
    assert not re.search(r"(?<![A-Za-z0-9])@[a-z]", prose)
    assert not calls_bot(text, "cowhand")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("![chart](https://a.test/?secret)", "(image: chart)"),
        ("![][r]\n\n[r]: https://a.test", "(image)\n\n&#91;r]: https://a.test"),
        ("[r]: u\n    @a", "&#91;r]: u\n    @&#8203;a"),
        ('a <IMG alt="b" src="https://a.test">', "a (image: b)"),
        ("<video src=a>", "&lt;video src=a>"),
        ("a List<String>", "a List&lt;String>"),
        ("a<!-- cowhand:status -->b", "ab"),
        ("a <!<!-- -->-- b -->", "a "),
        ("<details>a", "&lt;details>a"),
        ("@otherbot, @acme/team", "@&#8203;otherbot, @&#8203;acme/team"),
        ("@Alice @alice-b @alice/team", "@Alice @&#8203;alice-b @&#8203;alice/team"),
        ("&#64;a &commat;b \\@c @&#100;", "&#64;&#8203;a &commat;&#8203;b \\@&#8203;c @&#8203;&#100;"),
        ("a @<!-- -->b", "a @&#8203;b"),
        ("https://a.test/@scope/b", "https://a.test/%40scope/b"),
        ("/lgtm\r\n  /Deploy now", "/&#8203;lgtm\n  /&#8203;Deploy now"),
        ("Say /cowhand stop", "Say /&#8203;cowhand stop"),
        ("````py\n@a", "````py\n@a\n````"),
        ("> - ~~~\n>   a", "> - ~~~\n>   a\n>   ~~~"),
        ("    @a\n\nb", "```\n@a\n```\n\nb"),
        ("http://a.test/` @b `", "http://a.test/&#96; @&#8203;b &#96;"),
        ("ftp://a.test/`@b`", "ftp://a.test/ `@b`"),
        ("`a\n/lgtm`", "` a /lgtm `"),
        ("a\n|-|\n<br>", "a\n|&#45;|\n&lt;br>"),
        ("a|b\n---\nc\n    @d", "a|b\n---\nc\n    @&#8203;d"),
        ("|a\n|-\n\xa0\n`b|@c`", "|a\n|-\n\xa0\n`b\\|@c`"),
        ("[^1]: a", "&#91;^1]: a"),
    ],
)
def test_defuse(text, expected):
    assert defuse(text, may_ping=["alice"]) == expected


@pytest.mark.parametrize(
    "text",
    [
        "## Done\n\n- **Fixed** #12 in [a](https://a.test/b?c=1&d=2), <https://a.test>\n- a < b, me@a.test",
        "Use `@cache`, `a | b`, ``<img src=`a`>`` and `/cowhand stop`.",
        "```suggestion\n@cache  \n<!-- a -->\n/lgtm\n![a](b)\n```",
        "1. Run\n\n   ```sh\n   npm i @a/b\n   ```",
        "| a | b |\n|-|-|\n| `@c\\|d` | e<br>f |",
        "<details><summary>Log</summary>\n\n```\n<a>\n```\n\n</details>",
        "/usr/bin/env and src/cowhand\n/setup.py",
    ],
)
def test_defuse_leaves_harmless_text(text):
    assert defuse(text) == text


def test_the_bot_cannot_be_allowed_to_call_itself():
    assert not calls_bot(defuse("@cowhand @acme[bot]", may_ping=["cowhand", "acme"]), "acme")


def test_text_that_keeps_turning_into_markup_is_posted_as_code():
    text = "a " + "<!" * 20 + "<!-- -->" + "-- -->" * 20
    assert defuse(text) == fenced(text)


@quick
@given(markdown, st.integers(0, 80))
def test_defused_text_is_harmless_whole_or_cut(text, limit):
    safe = defuse(text)
    assert_harmless(safe)
    assert_harmless(fit(safe, limit))
    assert len(fit(safe, limit)) <= limit


@quick
@given(markdown)
def test_plain_code_and_fenced_show_their_text_and_do_nothing(text):
    line = " ".join(text.replace("\u200b", "").split())
    shown = html.unescape(render(plain(text, 999))).replace("\u200b", "")
    assert shown == (f"<p>{line}</p>\n" if line else "")
    assert html.unescape(render(code(text, 999))) == f"<p><code>{line or ' '}</code></p>\n"
    assert html.unescape(render(fenced(text + "."))) == f"<pre><code>{text}.\n</code></pre>\n"
    assert_harmless(plain(text))


def test_short_forms():
    assert plain("Fix snake_case (again).") == "Fix snake_case (again)."
    assert plain("https://www.a.test") == "https:&#8203;//www&#8203;.a.test"
    assert (plain("abcdef", 4), code("abcdef", 4)) == ("abc…", "`abc…`")
    assert fenced("a\n", "py`\n") == "```py\na\n```"


def test_fit():
    note = "\n\n*Cut short to fit.*"
    assert fit("short", 5) == "short"
    assert fit("```\n" + "line\n" * 99, 40) == "```\nline\nline\n```" + note
    assert fit("Try:\n```suggestion\n" + "line\n" * 99, 80) == "Try:" + note
    assert fit("See `a @b " + "c " * 99 + "`", 40) == "See" + note
    assert fit("<details>\n\n" + "a\n" * 99 + "\n</details>", 50).endswith("a\n\n</details>" + note)
    assert len(fit("x" * 70_000, 65_536)) == 65_536
