def split(cents, people):
    """Each person's share of a bill, in whole cents."""
    return [cents // people] * people
