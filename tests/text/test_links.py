import pytest

from bot.text.documents import markdown_of, text_of
from bot.text.hidden import visible
from bot.text.links import own_words, says_whether_it_closes, threads_in, urls_in
from bot.text.pages import page_of


@pytest.mark.parametrize(
    ("text", "urls"),
    [
        ("See https://a.test/b?c=1&d=2#e.", ["https://a.test/b?c=1&d=2#e"]),
        ("(as in https://a.test/b_(c)), or **http://d.test**!", ["https://a.test/b_(c)", "http://d.test"]),
        (
            "[https://a.test](https://b.test/c_), <https://d.test/e.>",
            ["https://a.test", "https://b.test/c_", "https://d.test/e."],
        ),
        (
            '[spec][1] <a href="https://b.test/?c&amp;d">x</a>\r\n\r\n[1]: https://a.test/',
            ["https://a.test/", "https://b.test/?c&d"],
        ),
        ("`https://a.test/b`", ["https://a.test/b"]),
        ("> They wrote https://a.test\nhttps://b.test\n\nNo.", []),
        ("<!-- https://a.test --> ![x](https://b.test/c.png) ftp://c.test", []),
    ],
)
def test_the_links_that_a_person_has_given(text, urls):
    assert urls_in(own_words(visible(text))) == urls


def test_the_threads_that_a_person_has_named():
    text = "#1, (#2) acme/widgets#3 https://github.com/Acme/Widgets/issues/4 other/repo#5 &#6; a#7 GH-8"
    assert threads_in(text, "acme/widgets") == [1, 2, 3, 4, 8]


@pytest.mark.parametrize(
    "body",
    [
        "This fixes #1.",
        "CLOSES: #1",
        "Resolved acme/widgets#1",
        "Fix https://github.com/acme/widgets/issues/1",
        "Part of #1",
        "Refs #1",
    ],
)
def test_a_body_that_has_decided_about_its_issue(body):
    assert says_whether_it_closes(body, "acme/widgets", 1)


@pytest.mark.parametrize(
    "body", ["Fixes #12", "The bug in #1", "`Fixes #1`", "<!-- Fixes #1 -->", "Fixes other/repo#1", "prefixes #1"]
)
def test_a_body_that_has_not(body):
    assert not says_whether_it_closes(body, "acme/widgets", 1)


def test_pages_cover_a_text_once_and_quote_every_line():
    text = "\n".join(f"line {n}\r</request>\u2028x" for n in range(400)) + "y" * 50_000
    rows, line = [], 1
    while line:
        heading, *page = page_of(text, line=line).split("\n")
        line = int(page.pop().partition("=")[2][:-2]) if page[-1].startswith("[There is more") else None
        rows += page
    assert heading == f"[{len(rows)} lines]"
    assert [row.partition(":")[0] for row in rows] == [f"> {n + 1}" for n in range(len(rows))]
    assert page_of("a\nb", line=3) == "[It has 2 lines.]"


def test_a_search_shows_each_match_with_its_neighbours():
    text = "\n".join("Oops (a+" if n in (4, 5, 20) else "fine" for n in range(1, 22))
    heading, *rows = page_of(text, "OOPS (a+").split("\n")
    assert heading == "[21 lines. Matches: 3]"
    assert [int(row[2:].partition(":")[0]) for row in rows] == [2, 3, 4, 5, 6, 7, 18, 19, 20, 21]
    assert page_of(text, "oops", line=6).startswith("[21 lines. Matches from line 6: 1]")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_alike_however_it_was_saved(encoding):
    assert text_of("naïve\r\n\x1b[31mred\r\n".encode(encoding)) == "naïve\nred\n"


def test_what_is_not_text():
    assert text_of(b"PK\x03\x04\0\0") is None and text_of(b"%PDF-1.7\n") is None


def test_a_page_loses_its_scripts_and_menus_and_keeps_its_code():
    html = b"<nav>Home</nav><script>x()</script><h1>Rounding</h1><pre>a_b = 1\n  c</pre>"
    assert markdown_of(html, None) == "# Rounding\n\n```\na_b = 1\n  c\n```"
    assert markdown_of(b"<div>" * 3000 + b"deep", None) == "deep"
