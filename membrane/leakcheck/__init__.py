"""Leaks, by two policies: growth over a run, and what a test, a block or a cell has left."""
