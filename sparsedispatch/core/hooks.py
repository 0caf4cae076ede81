"""The path by which pickles of release 0.1 name `PlanError`."""

from ..errors import PlanError as PlanError
