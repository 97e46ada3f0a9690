from timelines import nothing_runs  # noqa: F401
