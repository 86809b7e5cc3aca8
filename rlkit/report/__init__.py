"""The report: a page, figures and tables about a set of runs."""
