"""The words that metrics and logs use for writes, which users' dashboards match."""

from typing import get_args

from moorage.api.actions import Action, Result
from moorage.kube.writer import ACTION_LABELS, RESULT_LABELS


def test_every_action_has_its_documented_label():
    labels = [ACTION_LABELS[action] for action in get_args(Action)]
    assert labels == ["bind", "refuse", "preempt", "patch", "delete", "create", "evict"]


def test_every_result_has_its_documented_label():
    labels = [RESULT_LABELS[result] for result in Result]
    assert labels == ["done", "unchanged", "overtaken", "rejected", "unknown"]
