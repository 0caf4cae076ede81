"""Reductions. `groups` sorts stored values by result element, and the rest computes on any grouping."""
