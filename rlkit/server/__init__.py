"""The server for simulators that call in. It is a plugin, and uses only rlkit's public API."""
