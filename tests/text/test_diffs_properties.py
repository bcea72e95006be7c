"""Where a note may go, held against git's own diffs of random edits and against the stand-in's rules."""

import itertools
import os
import random
import subprocess

import pytest

from bot.text.diffs import commentable_lines, fits
from cowhand.testing.github.anchors import rows
from cowhand.testing.github.git import FileDiff

NAMES = ["plain", "a b/c", 'quo"te', "é\t", "back\\slash", "new\nline", " b/"]
LOOKALIKES = [
    "",
    "@@ -1 +1 @@",
    "diff --git a/x b/x",
    "-- a/x",
    "++ b/x",
    "\\ No newline",
    "rename to x",
    "\x0c\u2028\r",
]
LONGEST = 30


def random_edit(rng):
    """Lines before and after. Each is unique, so git has only one shortest way to tell the change."""
    fresh = (f"{rng.choice(LOOKALIKES)}{number}\n" for number in itertools.count())
    before = [next(fresh) for _ in range(rng.choice([0, 1, 5, LONGEST, LONGEST]))]
    after, rate = [], rng.choice([0.05, 0.1, 0.5, 1])
    for line in [*before, None]:
        after += [next(fresh)] * (rng.random() < rate) + [line] * (line is not None and rng.random() > rate)
    for lines in (before, after):
        if lines and rng.random() < 0.3:
            lines[-1] = lines[-1].removesuffix("\n")
    return before, after


@pytest.fixture(scope="module", params=["true", "false"])
def changes(request, tmp_path_factory):
    """What we read from one diff of many files, and each file's lines before and after, and patch."""
    root, rng = tmp_path_factory.mktemp("edits"), random.Random(request.param)
    edits = {f"{number:03}{rng.choice(NAMES)}.txt": random_edit(rng) for number in range(100)}
    edits = {name: edit for name, edit in edits.items() if edit[0] != edit[1]}

    def git(*arguments):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *arguments], cwd=root, env=env).decode()

    def tree(side):
        for name, edit in edits.items():
            (path := root / name).parent.mkdir(exist_ok=True)
            path.unlink(missing_ok=True)
            if edit[side]:
                path.write_bytes("".join(edit[side]).encode())
        git("add", "-A")
        return git("write-tree").strip()

    git("init", "-q")
    diff = git("-c", f"core.quotePath={request.param}", "diff", "--no-renames", tree(0), tree(1))
    patches = [section[section.index("\n@@") + 1 :] for section in diff.split("\ndiff --git ")]
    files = {name: (*edit, patch) for (name, edit), patch in zip(edits.items(), patches, strict=True)}
    return commentable_lines(diff), files


def test_every_changed_line_takes_a_note_and_no_line_outside_the_file_does(changes):
    hunks, files = changes
    assert hunks.keys() == files.keys()
    for name, (before, after, _) in files.items():
        left, right = ({n for n in range(99) if fits(hunks, name, n, side)} for side in ("LEFT", "RIGHT"))
        assert left == {n for n, line in enumerate(before, 1) if line not in after}, name
        assert {n for n, line in enumerate(after, 1) if line not in before} <= right, name
        assert right <= set(range(1, len(after) + 1)), name


def test_a_note_fits_where_the_stand_in_would_anchor_it(changes):
    """But for unchanged lines on the left, which are addressed on the right."""
    hunks, files = changes
    for (name, (_, after, patch)), side in itertools.product(files.items(), ("LEFT", "RIGHT")):
        listed = rows(FileDiff(name, name, "modified", "", "", patch, 0, 0))
        anchors = {row.numbers[side]: row for row in listed if side == ("LEFT" if row.text[0] == "-" else "RIGHT")}
        for line in range(max(LONGEST, len(after)) + 2):
            assert fits(hunks, name, line, side) == (line in anchors), (name, line, side)
        for (line, row), (start_line, start) in itertools.product(anchors.items(), repeat=2):
            is_a_span = start.hunk == row.hunk and start.position < row.position
            assert fits(hunks, name, line, side, start_line) == is_a_span, (name, start_line, line, side)
