"""Finding dense copies: plans, which need no data, and profiles of real runs."""

from .planner import plan
from .steps import Plan

__all__ = ["Plan", "plan"]
