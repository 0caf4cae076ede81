"""Reductions. `groups` sorts stored values by result element, and the other modules compute on any grouping."""
