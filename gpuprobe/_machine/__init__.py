"""The machine as plain data: its devices' rows, their processes, the overview and captures."""
