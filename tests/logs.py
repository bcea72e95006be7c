"""Job logs as Actions writes them."""

FAILED = "##[error]Process completed with exit code 1."
FRAMES = [line for n in range(14) for line in (f'  File "app/step{n}.py", line {n + 1}, in run', f"    step{n + 1}()")]
TRACEBACK = ["Traceback (most recent call last):", *FRAMES, "KeyError: 'currency'"]


def log(*lines, end="\n"):
    return "\ufeff" + "".join(f"2027-01-02T10:00:00.1234567Z {line}{end}" for line in lines)


def step(command, *output):
    return [f"##[group]Run {command}", "shell: /usr/bin/bash -e {0}", "env:", "  A: b", "##[endgroup]", *output]


def noise(count, word="passed"):
    return [f"tests/test_many.py::test_{n} {word}" for n in range(count)]


def long_failure(*more, python="3.12"):
    output = [f"platform linux, python{python}", *noise(2000), *TRACEBACK, *more, *noise(2000, "skipped"), FAILED]
    return log(*step("pip install .", *noise(500, "installed")), *step("make test", *output))
