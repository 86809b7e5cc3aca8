"""Codecs between Gymnasium spaces and flat arrays."""
