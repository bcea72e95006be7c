import re


def parse_dollars(typed: str) -> float | None:
    """As in `20`, `$20` or `2.50`. None unless it is more than nothing."""
    digits = typed.strip().strip("$ ")
    return (float(digits) or None) if re.fullmatch(r"[0-9]*\.?[0-9]+", digits) else None
