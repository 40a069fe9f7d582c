"""Saved models, for Python and the command line alike."""

from cvxagg.saving.models import load, save

__all__ = ["load", "save"]
