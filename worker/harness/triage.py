"""Looks at an outsider's new issue. The gateway, not this list of tools, is what keeps it to that."""

from cowhand.tools import Bash, Editor, ReadChecks, ReadGuide, ReadLink, ReadThread, Recall, SearchThreads, WriteIssue
from worker.harness.default import DefaultHarness

TOOLS = (Bash, Editor, ReadGuide, ReadThread, SearchThreads, ReadChecks, ReadLink, WriteIssue, Recall)


class TriageHarness(DefaultHarness):
    template = "triage"

    def offers(self, tool: str) -> bool:
        return any(each.name == tool for each in TOOLS)
