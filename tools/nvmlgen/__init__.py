"""Turns nvml.h into declarations. Run it as `python -m tools.nvmlgen`."""
