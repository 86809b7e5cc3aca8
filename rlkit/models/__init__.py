"""Policy networks, their parts and action distributions."""
