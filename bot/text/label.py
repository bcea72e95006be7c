"""The label that starts work."""

LABEL = "cowhand"


def is_our_label(name: str | None) -> bool:
    return name is not None and name.strip().lower() == LABEL
