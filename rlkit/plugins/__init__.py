"""Plugins and callbacks: their hooks, and how they are found and called."""
