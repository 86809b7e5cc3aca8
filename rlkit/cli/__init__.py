"""The command line, with one module for each value of `command=`."""

from rlkit.cli.entry import main

__all__ = ["main"]
