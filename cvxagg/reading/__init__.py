"""Check a user's tables and decide what they mean, in the same way for a fit and for new rows."""
