import signal

import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture
def cluster():
    """An empty simulated cluster, at 2026-01-01T00:00:00Z."""
    from tests.support.stories import Story  # Only now, so that its asserts are rewritten.

    return Story()


# A shell starts background jobs deaf to Ctrl-C, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
