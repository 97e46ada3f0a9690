"""Plots of readings over time, from a file or from memory."""
