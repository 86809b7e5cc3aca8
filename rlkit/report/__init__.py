"""The report: one page and one table about a set of runs."""
