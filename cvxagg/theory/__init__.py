"""The oracle inequalities of likelihood aggregation, computed for your problem and checked by simulation."""

from cvxagg.theory.bootstrap import Estimate, estimate_excess
from cvxagg.theory.bounds import Bound, Candidate, bound, selection_bound
from cvxagg.theory.monte_carlo import Experiment, Simulation, experiment, simulate
from cvxagg.theory.regimes import Rates, elbow, persistence, rate, rates
from cvxagg.theory.risk import Oracle, kl_risk, oracle

__all__ = [
    "Bound",
    "Candidate",
    "Estimate",
    "Experiment",
    "Oracle",
    "Rates",
    "Simulation",
    "bound",
    "elbow",
    "estimate_excess",
    "experiment",
    "kl_risk",
    "oracle",
    "persistence",
    "rate",
    "rates",
    "selection_bound",
    "simulate",
]
