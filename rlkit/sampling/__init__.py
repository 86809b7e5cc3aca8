"""Stepping environments until a batch is complete."""
