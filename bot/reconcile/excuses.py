"""A check that is red on the base too is not held against a pull request, unless mending it is the task."""

import re
from collections.abc import Sequence

from bot.forge.model import CheckResult

SENTENCE_END = re.compile(r"[.!?;]\s|\n|,? but ")
IS_FAILING = re.compile(r"\b(fail\w*|red|broke\w*|break\w*|green|flak\w*)\b")
TO_MEND = re.compile(r"\b(fix\w*|mend|repair|pass\w*)\b")
TO_LEAVE = re.compile(r"\b(ignor\w*|unrelated|never ?mind|leave|skip|don.?t (fix|worry|bother|touch)|already)\b")
ALL_OF_CI = re.compile(r"\bci\b|\b(main|master|trunk|default branch)`? is (red|broken|failing)\b|\bchecks\b")
# Requests use these words all the time without meaning the job of that name.
EVERYDAY_NAMES = {"test", "tests", "build", "check", "docs", "release", "format", "types", "run", "main"}


def on_base(check: CheckResult, base_results: Sequence[Sequence[CheckResult]]) -> CheckResult | None:
    """Its latest finished run there. `base_results` has a list for each commit, the newest first."""
    finished = (each for results in base_results for each in results if each.state in ("passed", "failed"))
    return next((each for each in finished if each.is_same_check(check)), None)


def is_red_on_base(check: CheckResult, base_results: Sequence[Sequence[CheckResult]]) -> bool:
    found = on_base(check, base_results)
    return found is not None and found.state == "failed"


def was_asked_to_mend(check: CheckResult, requests: Sequence[str]) -> bool:
    """The last sentence that speaks of the check decides. A wrong yes costs a repair; a wrong no, a false "ready"."""
    is_asked = False
    for sentence in SENTENCE_END.split("\n".join(requests).lower()):
        says_failing, says_mend = IS_FAILING.search(sentence), TO_MEND.search(sentence)
        if _names(sentence, check, loosely=bool(says_failing)) or ALL_OF_CI.search(sentence):
            if TO_LEAVE.search(sentence):
                is_asked = False
            elif says_failing or says_mend:
                is_asked = True
    return is_asked


def _names(sentence: str, check: CheckResult, loosely: bool) -> bool:
    without_matrix = check.name.partition(" (")[0]
    for name in {check.name.lower(), without_matrix.lower(), check.workflow.lower()} - {""}:
        word = re.escape(name)
        if name in EVERYDAY_NAMES and not loosely:
            word = rf"(`{word}`|{word} (check|job|workflow)|(fix|repair) the {word}(?! \w))"
        if re.search(rf"(?<![\w-]){word}(?![\w-])", sentence):
            return True
    return False
