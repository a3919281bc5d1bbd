"""A Kubernetes capacity scheduler that also plans from manifests, with no cluster."""

from typing import TYPE_CHECKING

from moorage.api.errors import InputError, MoorageError

if TYPE_CHECKING:
    from moorage.questions.library import Plan, plan

__all__ = ["InputError", "MoorageError", "Plan", "plan"]


def __getattr__(name: str) -> object:
    # Every command imports this package, and most have no use for the planner or NumPy.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from moorage.questions import library

    return getattr(library, name)


def __dir__() -> list[str]:
    return __all__
