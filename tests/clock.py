"""The time of a story: it flows by itself, and the story can move it on."""

import time


class MovableClock:
    def __init__(self):
        self.offset = 0.0

    def __call__(self):
        return time.time() + self.offset
