"""Logs as a source of data: reading them, drawing from them and writing them."""
