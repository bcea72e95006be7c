"""The pull request that both agents make: the same commands, with the same output and the same waits."""

from dataclasses import dataclass

TEST_SECONDS = 7 * 60
CI_SECONDS = 12 * 60
REVIEW_SECONDS = 3 * 3600
REMARK = "This looks like the place, so I will read on and see how the value is used. " * 8
FAILURE = "test_answer failed: 41 is not 42"
REVIEW = "Please name the constant."


@dataclass(frozen=True)
class Job:
    steps: int
    ci_fails: bool

    @property
    def turns(self):
        """Each turn's commands. A tenth of them answer the review, and another tenth the failure, if there is one."""
        commands = [f"seq -f 'line %g of part {number}: value = compute(value)' 128" for number in range(self.steps)]
        tenth = max(1, self.steps // 10)
        if self.ci_fails:
            return [commands[: -2 * tenth], commands[-2 * tenth : -tenth], commands[-tenth:]]
        return [commands[:-tenth], commands[-tenth:]]

    @property
    def long_test(self):
        """The command that takes seven minutes."""
        first = self.turns[0]
        return first[len(first) * 3 // 4]
