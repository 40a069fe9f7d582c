"""Paths: a fit for each value of a parameter, and the choice among them by held-out rows."""
