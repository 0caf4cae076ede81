"""What looks at a whole run from outside: the profiler and its report."""
