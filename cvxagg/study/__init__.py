"""Compare solvers: problems, contestants, and a runner that judges every answer from the data."""

from cvxagg.solvers.native import UnsupportedError
from cvxagg.study.contestant import Contestant, Result
from cvxagg.study.generators import classifiers, densities, synthetic
from cvxagg.study.problem import Problem, load_problems
from cvxagg.study.results import Study
from cvxagg.study.runner import compare

__all__ = [
    "Contestant",
    "Problem",
    "Result",
    "Study",
    "UnsupportedError",
    "classifiers",
    "compare",
    "densities",
    "load_problems",
    "synthetic",
]
