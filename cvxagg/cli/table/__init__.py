"""Turn what files hold into a problem: one row for each case, and one column for each model."""
