from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

quick = settings(
    max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)

PIECES = [
    *[
        "\n",
        "\n\n",
        " ",
        "    ",
        "\t",
        "> ",
        "- ",
        "1. ",
        "# ",
        "|",
        "\n|-|\n",
        "\\",
        "*",
        "_",
        '"',
        "a",
        "é",
    ],
    *[
        "`",
        "``",
        "```\n",
        "~~~\n",
        "[",
        "]",
        "(",
        ")",
        "![",
        "](u)",
        "[r]: u",
        "[r]",
        "[^1]: ",
        "http://a.test/",
    ],
    *["<", ">", "<!--", "-->", "<div>", "<details>", "</details>", "<img src=x>", "![a](http://a.test/i)"],
    *["@", "&#64;", "&", "@stranger", "@cowhand", "/cowhand", "cowhand", "\xa0", "\u200b"],
]
markdown = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)
