"""When a status comment is written. Every edit uses up the forge's limits."""

from bot.reconcile.report import Report
from cowhand.session.state import State

QUEUED_SECONDS = 3  # a shorter wait is not worth a comment
SHORTEST_GAP = 5
LONGEST_GAP = 240
GAP_SHARE = 0.25  # of the time so far, so that the number of edits grows with its logarithm


def gap_after(seconds: float) -> float:
    return min(LONGEST_GAP, max(SHORTEST_GAP, seconds * GAP_SHARE))


def delay_for(report: Report, is_milestone: bool, now: float) -> float:
    """A milestone is a request's first step, a stop, a hang, or the end of a turn."""
    elapsed = now - report.since
    if is_milestone:
        return 0
    if report.ending:
        only_counts_checks = any(pull.waiting_for == "checks" and pull.checks for pull in report.pulls.values())
        return gap_after(elapsed) if only_counts_checks else 0
    if not report.steps and elapsed < QUEUED_SECONDS:
        return QUEUED_SECONDS
    return gap_after(report.seconds + elapsed)


def deserves_a_comment(report: Report, state: State) -> bool:
    """Not while the answer may be moments away, nor beside a review or a notice that says all there is to say."""
    if report.relayed or report.is_model_silent:
        return True
    if not report.ending and state.status == "running":
        return bool(report.steps) and not state.is_review
    if report.has_notice:
        return bool(report.steps or report.delivers)
    return not report.reviewed
