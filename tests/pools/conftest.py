import pytest

from tests.support.clouds import CloudStory


@pytest.fixture
def cluster():
    return CloudStory()
