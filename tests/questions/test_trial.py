import os
import signal

import pytest

from moorage import InputError, MoorageError
from moorage.questions.trial import on_a_copy


def test_only_the_result_comes_back():
    numbers = [1, 2]

    assert on_a_copy(numbers.pop) == 2
    assert numbers == [1, 2]


def test_bad_input_stays_bad_input_and_a_bug_keeps_its_traceback():
    def refuse():
        raise InputError("no such thing")

    with pytest.raises(InputError, match=r"^no such thing$"):
        on_a_copy(refuse)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        on_a_copy(lambda: 1 / 0)


def test_a_trial_that_is_killed_is_reported():
    with pytest.raises(MoorageError, match="killed"):
        on_a_copy(lambda: os.kill(os.getpid(), signal.SIGKILL))
