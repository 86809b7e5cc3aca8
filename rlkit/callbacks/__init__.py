"""The built-in callbacks, each one file on the public API."""
