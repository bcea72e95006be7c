"""Runs a task that another session has delegated. It answers to that session, not to people."""

from cowhand.tools import Ask, OpenPullRequest, ReplyToNote
from worker.harness.default import DefaultHarness


class SubtaskHarness(DefaultHarness):
    template = "subtask"

    def offers(self, tool: str) -> bool:
        return super().offers(tool) and tool not in (OpenPullRequest.name, ReplyToNote.name, Ask.name)
