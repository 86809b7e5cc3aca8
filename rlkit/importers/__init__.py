"""Translators of other libraries' configs."""
