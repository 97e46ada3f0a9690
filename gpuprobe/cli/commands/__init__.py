"""The subcommands. Each is a module with `add_parser` and `run`."""
