"""Element-wise operators: one rule, one kernel and one way back serve them all."""
