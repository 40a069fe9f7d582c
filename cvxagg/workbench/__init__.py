"""Try out a set: question it, check it, draw it, see how it shaped a fit, and compare it with others."""

from cvxagg.duality.explanation import Binding, Explanation, Unused, explain
from cvxagg.workbench.audit import SetReport, check
from cvxagg.workbench.comparison import Comparison, compare
from cvxagg.workbench.queries import contains, is_bounded, project, support
from cvxagg.workbench.slices import draw

__all__ = [
    "Binding",
    "Comparison",
    "Explanation",
    "SetReport",
    "Unused",
    "check",
    "compare",
    "contains",
    "draw",
    "explain",
    "is_bounded",
    "project",
    "support",
]
