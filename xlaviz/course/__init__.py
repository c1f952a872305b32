"""Automatically checked exercises. docs/teaching.md shows how to write one."""

from xlaviz.course import check
from xlaviz.course.feedback import Mistake, practice, predict
from xlaviz.course.sweeps import sweep
from xlaviz.course.variation import vary

__all__ = ["Mistake", "check", "practice", "predict", "sweep", "vary"]
