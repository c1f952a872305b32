"""What is worked out from a schedule is kept on it, and so lives exactly as long as it does."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from xlaviz.schedule.steps import Schedule

T = TypeVar("T")


def per_schedule(function: Callable[[Schedule], T]) -> Callable[[Schedule], T]:
    key = f"{function.__module__}.{function.__name__}"

    @wraps(function)
    def remembered(schedule: Schedule) -> T:
        known = vars(schedule)
        return known[key] if key in known else known.setdefault(key, function(schedule))

    return remembered
