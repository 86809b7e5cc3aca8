"""The built-in algorithms, each one file on the public API."""
