"""Reviews a pull request. The gateway, not this list of tools, is what keeps it from pushing."""

from cowhand.tools import Bash, Editor, ReadChecks, ReadGuide, ReadLink, ReadThread, Recall, SearchThreads, SubmitReview
from worker.harness.default import DefaultHarness

TOOLS = (Bash, Editor, ReadGuide, ReadThread, SearchThreads, ReadChecks, ReadLink, Recall, SubmitReview)


class ReviewHarness(DefaultHarness):
    template = "review"

    def offers(self, tool: str) -> bool:
        return any(each.name == tool for each in TOOLS)
