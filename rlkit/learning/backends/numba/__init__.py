"""Backends that replace a built-in algorithm's step by its CPU kernel."""
