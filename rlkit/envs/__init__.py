"""Environments behind one vector protocol. Nothing here imports torch."""
