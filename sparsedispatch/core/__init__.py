"""The registry, its rules, and the one function through which every call runs, is recorded or is planned."""
