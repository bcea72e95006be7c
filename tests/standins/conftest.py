import time

import pytest


@pytest.fixture
def github_clock():
    return time.time
