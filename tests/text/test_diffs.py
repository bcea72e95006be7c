import os
import subprocess

import pytest

from bot.text.diffs import Hunk, commentable_lines, fits

ODD_NAMES = ["with space b/x.txt", 'quo"te\\.txt', "é\t.txt", "new\nline"]


def numbered(prefix, **changes):
    return "".join(changes.get(f"l{n}", f"{prefix} {n}\n") for n in range(1, 41))


@pytest.fixture(scope="module", params=["true", "false"])
def hunks(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("diff")

    def git(*arguments):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *arguments], cwd=root, env=env).decode()

    def tree(files):
        git("rm", "-rfq", "--ignore-unmatch", ".")
        for name, content in files.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_bytes(content.encode())
        git("add", "-A")
        return git("write-tree").strip()

    git("init", "-q")
    before = {"edited": numbered("e"), "old": numbered("r"), "here": numbered("m"), "gone": "x\ny\n"}
    before |= {"binary": "\0a", "tricky": "-- a/x\n\x0c\r\nend"}
    after = {"edited": numbered("e", l5="five\n", l30=""), "né w": numbered("r", l1="one\n")}
    after |= {
        "there": numbered("m"),
        "binary": "\0b",
        "tricky": "++ b/x\n\x0c\r\n@@ -1 +9 @@\rdiff --git a b",
    }
    trees = tree(before), tree(after | dict.fromkeys(ODD_NAMES, "a\n") | {"empty": ""})
    return commentable_lines(git("-c", f"core.quotePath={request.param}", "diff", "-M", *trees))


def test_reads_what_git_writes(hunks):
    assert hunks == {
        "edited": [Hunk({5}, range(2, 9)), Hunk({30}, range(27, 33))],
        "né w": [Hunk({1}, range(1, 5))],
        "gone": [Hunk({1, 2}, range(0))],
        "tricky": [Hunk({1, 3}, range(1, 4))],
        **{name: [] for name in ("there", "binary", "empty")},
        **{name: [Hunk(set(), range(1, 2))] for name in ODD_NAMES},
    }


def test_fits(hunks):
    assert fits(hunks, "edited", 2, "RIGHT", None)
    assert fits(hunks, "edited", 8, "RIGHT", 2)
    assert fits(hunks, "gone", 2, "LEFT", 1)
    for note in [
        ("edited", 9, "RIGHT", None),
        ("edited", 28, "RIGHT", 5),
        ("edited", 5, "RIGHT", 5),
        ("edited", 4, "LEFT", None),
        ("edited", 5, "X", None),
        ("gone", 1, "RIGHT", None),
        ("old", 1, "LEFT", None),
        ("binary", 1, "RIGHT", None),
    ]:
        assert not fits(hunks, *note), note


def test_empty_cut_and_crlf_diffs():
    assert commentable_lines("") == {}
    assert commentable_lines("diff --git a/f b/f\r\n@@ -1,9 +1,9 @@\r\n a\r\n") == {"f": [Hunk(set(), range(1, 2))]}
