import pytest
from hypothesis import given

from bot.text.hidden import image_urls, visible
from tests.text.strategies import markdown, quick

TAG_CHARACTERS = "".join(chr(0xE0000 + ord(c)) for c in "secret")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (None, ""),
        ("\ufeff\r\na\r\nb\r\n", "a\nb"),
        ("a<!-- secret -->b", "ab"),
        ("> - a <!-- secret\n>   secret --> b", "> - a  b"),
        ("a\n\n<!-- secret\n\nsecret", "a"),
        ('<div title="secret\n\nsecret', ""),
        ("a<?secret?><![CDATA[secret]]><!SECRET>b", "ab"),
        (f"a\u200b\u202e\u2066\xad{TAG_CHARACTERS}\ufe01b", "ab"),
        ("a&#8203;&#xE0041;&zwj;&shy;b &amp; c", "ab &amp; c"),
        ("<p>a&#8203b</p>", "<p>ab</p>"),
        ("😀\ufe0f\ufe0f\U000e0101\u200d\u200d", "😀\ufe0f"),
        (f"🏴{TAG_CHARACTERS}\U000e007f", "🏴"),
        ('![secret](a.png "secret")', "![](a.png)"),
        ("[![secret](a.png)](b 'secret')", "[![](a.png)](b)"),
        ('[a][secret]\n\n[secret]: b "secret"\n[unused]: # (secret)', "[a](b)"),
        ("![secret]\n\n[secret]: a.png", "![](a.png)"),
        ("a\n\n[^1]: secret words", "a"),
        ("a<!-- [^1] -->\n\n[^1]: secret [^1]\n\n    secret", "a"),
        ('<IMG alt="secret > secret" src=a.png data-x=secret>', '<img src="a.png">'),
        ("a<span hidden>secret <span>secret</span> secret</span>b", "ab"),
        ('<div style="display: none">\n\nsecret\n\n</div>\n\na', "a"),
        ("a<template>secret</template><secret-words>b", "ab"),
        ("| a |\n|-|\n| b\\|<!-- secret --> | secret |", "| a |\n|-|\n| b\\| |"),
        ("a\n|-|\nb | secret", "a\n|-|\nb |"),
        ("```py secret\na\n```", "```py\na\n```"),
        ("www.a.test/` <!-- secret --> `", "www.a.test/`  `"),
        ("`a\u200bb`", "`ab`"),
        ("`\u200b`<!-- secret -->``", "````"),
    ],
)
def test_removes_what_is_not_displayed(body, expected):
    assert visible(body) == expected


@pytest.mark.parametrize(
    "body",
    [
        "# Title\n\n- **a** [b](https://a.test/?c=1&d=é)\n\n> q\n\n<https://a.test>",
        "`<!-- a -->` and ``![b](c) ` &#8203;``",
        "```html\n<!-- a -->\n<img alt='b'>\n```",
        "a\n\n    <!-- b -->",
        "a < b, \\<!-- c -->, d <!-- e",
        "<details><summary>Log</summary>\n\na\n\n</details>",
        "a[^1]\n\n[^1]: note",
        "👩\u200d💻 ❤\ufe0f\u200d🔥 👩🏽\u200d🚀 1\ufe0f\u20e3 می\u200cخواهم क्\u200dष",
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
    ],
)
def test_keeps_what_is_displayed(body):
    assert visible(body) == body


@pytest.mark.parametrize("body", ["> " * 40 + "a <!-- secret -->", f"![secret {'[' * 40}{']' * 40}](a)"])
def test_deep_nesting_hides_nothing_from_us(body):
    assert "secret" not in visible(body)


def test_image_urls():
    body = """![a](1.png) <img src='2.png?a&amp;b'>
`![](no)` <!-- ![](no) --> [![b][r]](link) ![![](no)](4.png)

<p hidden><img src=no></p><IMG SRC=5.png><img>

[r]: 3.png
"""
    assert image_urls(body) == ["1.png", "2.png?a&b", "3.png", "4.png", "5.png"]
    assert image_urls(None) == []


@quick
@given(markdown)
def test_a_leading_comment_changes_nothing(body):
    assert visible(f"<!-- secret -->\n\n{body}") == visible(body)
    assert "\u200b" not in visible(body)
