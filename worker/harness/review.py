"""Reviews a pull request. The gateway, not this list of tools, is what keeps it from pushing."""

from cowhand.tools import Bash, Editor, ReadGuide, ReadThread, Recall, SubmitReview
from worker.harness.default import DefaultHarness


class ReviewHarness(DefaultHarness):
    template = "review"

    def offers(self, tool: str) -> bool:
        return tool in (Bash.name, Editor.name, ReadGuide.name, ReadThread.name, Recall.name, SubmitReview.name)
