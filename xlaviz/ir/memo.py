"""What is worked out from a schedule or a body is kept in its `memo` field, and so lives exactly as long as it does."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Protocol, TypeVar


class HasMemo(Protocol):
    @property
    def memo(self) -> dict[Hashable, Any]: ...


Subject = TypeVar("Subject", bound=HasMemo)
T = TypeVar("T")


def memoized(function: Callable[[Subject], T]) -> Callable[[Subject], T]:
    @wraps(function)
    def remembered(subject: Subject) -> T:
        known = subject.memo
        return known[remembered] if remembered in known else known.setdefault(remembered, function(subject))

    return remembered
