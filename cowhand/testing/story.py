"""The demo's issue, and what its scripted model does about it."""

import re
from pathlib import Path

from cowhand.testing.model import Reply, Request, bash, call, in_order, say

SAMPLE = Path(__file__).parent / "sample"
TITLE = "Split bills lose cents"
BODY = "`split(1000, 3)` gives `[333, 333, 333]`, which is a cent short. The shares must add up to the total."
NOTE = "What if there are no people? That should be a clear error."
TESTS = "python3 -m unittest"
EDITOR = "str_replace_based_edit_tool"
GUARD = '    if people < 1:\n        raise ValueError("a bill needs at least one person")\n'
GUARD_TEST = """
    def test_nobody_is_refused(self):
        with self.assertRaises(ValueError):
            split(1000, 0)
"""
DIVISION = "    share, left_over = divmod(cents, people)\n"


def _reply_to_the_note(request: Request) -> Reply:
    note = int(re.findall(r"^Note (\d+)", request.text, re.MULTILINE)[-1])
    return call("reply_to_note", note=note, body="It now raises `ValueError`, with a test.", resolve=True)


script = in_order(
    say("I'll reproduce it first.") + bash(TESTS),
    call(EDITOR, command="view", path="bills.py"),
    say("Floor division drops the remainder.")
    + call(
        EDITOR,
        command="str_replace",
        path="bills.py",
        old_str="    return [cents // people] * people\n",
        new_str=DIVISION + "    return [share + 1] * left_over + [share] * (people - left_over)\n",
    ),
    bash(f"{TESTS} && git commit -qam 'Hand out the cents that division leaves over'"),
    call(
        "open_pull_request",
        title="Make split shares add up to the total",
        body="`split` dropped the remainder. The first shares now get a cent more each. The tests pass.",
    ),
    say("`split` now gives the leftover cents to the first people, so the shares always add up."),
    call(EDITOR, command="str_replace", path="bills.py", old_str=DIVISION, new_str=GUARD + DIVISION)
    + bash(f"cat >> test_bills.py <<'END'\n{GUARD_TEST}END"),
    bash(f"{TESTS} && git commit -qam 'Refuse a bill for nobody' && git push -q"),
    _reply_to_the_note,
    say("A bill for nobody is now a `ValueError`."),
)
