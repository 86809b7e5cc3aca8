"""Trained policies: loading, acting and export."""
