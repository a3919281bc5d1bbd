import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture
def cluster():
    """An empty simulated cluster, at 2026-01-01T00:00:00Z."""
    from tests.support.stories import Story  # Only now, so that its asserts are rewritten.

    return Story()
