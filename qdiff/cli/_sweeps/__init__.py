"""Sweeps: each run leaves a record (``records``), and those become a table and a plot."""
