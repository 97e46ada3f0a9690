"""Recordings: writing and reading the CSV, reading nvidia-smi's logs, and plotting them."""
