"""Reading many metrics: at once, on a schedule, over a window, or until there is room."""
