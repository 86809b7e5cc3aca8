"""The record of a run: its directory, the console and MLflow."""
