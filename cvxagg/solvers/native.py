"""One solve as a cvxpy user gets it, with the solver's own defaults and no retry, measured phase by phase."""

import time
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple
from unittest.mock import patch

import clarabel
import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers import solving_chain
from cvxpy.utilities.solver_context import SolverInfo


class UnsupportedError(Exception):
    """The solver lacks a cone that the problem needs."""


class Controls(NamedTuple):
    """A solver's names for its tolerances, the loosest of their defaults in cvxpy, and its iteration limit.

    The limit is None where cvxpy gives no point for a solve that was cut short.
    """

    tolerances: tuple[str, ...] = ()
    default: float | None = None
    iterations: str | None = None


_EPS = "eps_abs", "eps_rel"
CONTROLS = {
    "CLARABEL": Controls(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-8, "max_iter"),
    "SCS": Controls(_EPS, 1e-5, "max_iters"),
    "ECOS": Controls(("abstol", "reltol", "feastol"), 1e-8, "max_iters"),
    "QOCO": Controls(("abstol", "reltol"), 1e-7, "max_iters"),
    "CVXOPT": Controls(("abstol", "reltol", "feastol"), 1e-6),
    "OSQP": Controls(_EPS, 1e-5, "max_iter"),
    "PIQP": Controls((*_EPS, "eps_duality_gap_abs", "eps_duality_gap_rel"), 1e-8, "max_iter"),
    "PROXQP": Controls(_EPS, 1e-8, "max_iter"),
    "QPALM": Controls(_EPS, 1e-8, "max_iter"),
    "DAQP": Controls(("primal_tol", "eta_prox"), 1e-6),
    "HIGHS": Controls(("primal_feasibility_tolerance", "dual_feasibility_tolerance"), 1e-7),
}


def solve_natively(problem: cp.Problem, solver: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Solve `problem`, filling in its variables if a point comes back, and report on the solve.

    This is for a process that does nothing else: Clarabel's constructor is wrapped while it runs.
    """
    options = dict(options)
    verbose = options.pop("verbose", False)
    with warnings.catch_warnings(), patch.object(solving_chain, "SolverInfo", _without_inferred_bounds):
        warnings.simplefilter("ignore")  # cvxpy's advice on accuracy and formulations; the caller judges.
        try:
            data, chain, inverse = problem.get_problem_data(solver, solver_opts=options)
        except cp.SolverError as error:
            raise UnsupportedError(str(error)) from None
    options.pop("use_quad_obj", None)
    sizes = _sizes(data)  # CVXOPT's interface overwrites the data.
    compiled, compiled_cpu = time.perf_counter(), time.process_time()
    constructor, ready = clarabel.DefaultSolver, []

    def construct(*args: Any) -> Any:
        # Clarabel reports its set-up and its iterations as one time, so we note when set-up ends.
        built = constructor(*args)
        ready.append(time.perf_counter())
        return built

    with patch.object(clarabel, "DefaultSolver", construct):
        raw = chain.solve_via_data(problem, data, warm_start=False, verbose=verbose, solver_opts=options)
    spent, spent_cpu = time.perf_counter() - compiled, time.process_time() - compiled_cpu
    solution = chain.invert(raw, inverse)
    if solution.status in cp.settings.SOLUTION_PRESENT:
        for variable in problem.variables():
            variable.save_value(solution.primal_vars[variable.id])
    setup = ready[0] - compiled if ready else solution.attr.get(cp.settings.SETUP_TIME)
    setup = setup or getattr(getattr(raw, "info", None), "setup_time", None)  # cvxpy leaves out OSQP's.
    iterations = solution.attr.get(cp.settings.NUM_ITERS)
    return {
        "status": solution.status,
        "native_status": _native_status(raw) or solution.status,
        "setup_seconds": setup,
        "solve_seconds": spent - (setup or 0.0),
        "iterations": None if iterations is None else int(iterations),
        "solver_cpu_seconds": spent_cpu,
        **sizes,
    }


def _without_inferred_bounds(**solver: Any) -> SolverInfo:
    """Keep cvxpy from bounding its auxiliary variables for the solvers that take bounds, such as HiGHS.

    cvxpy 1.10 loses 0·∞ in working them out, and then fixes every hinge loss at 1. No solver is to blame.
    """
    return SolverInfo(**solver | {"supports_bounds": False})


def cone_class(problem: cp.Problem) -> str:
    """What a solver must be able to do: "LP", "QP", "SOC", or any of "exp", "power" and "PSD" joined by +."""
    with warnings.catch_warnings(action="ignore"):
        data = problem.get_problem_data(cp.CLARABEL, solver_opts={})[0]
    dims = data["dims"]
    special = {"exp": dims.exp, "power": dims.p3d or dims.pnd, "PSD": dims.psd}
    ordinary = "SOC" if dims.soc else "QP" if "P" in data and data["P"].nnz else "LP"
    return "+".join(name for name, present in special.items() if present) or ordinary


def _native_status(raw: Any) -> str | None:
    """The solver's own word: at ``status`` for Clarabel, ``info.status`` for SCS and OSQP, and so on."""

    def part(holder: Any, name: str) -> Any:
        return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)

    info = part(raw, "info")
    words = part(info, "status"), part(info, "infostring"), part(raw, "model_status"), part(raw, "status")
    return next((str(word) for word in words if word is not None), None)


def _sizes(data: Mapping[str, Any]) -> dict[str, int]:
    dims, program = data["dims"], data["param_prob"]
    matrices = [data[key] for key in "PAFG" if hasattr(data.get(key), "nnz")]
    return {
        "variables": int(program.x.size),
        "nonzeros": sum(int(matrix.nnz) for matrix in matrices),
        "equalities": int(dims.zero),
        "inequalities": int(dims.nonneg),
        "second_order_cones": len(dims.soc),
        "second_order_rows": int(np.sum(dims.soc)),
        "exponential_cones": int(dims.exp),
        "power_cones": len(dims.p3d) + len(dims.pnd),
        "semidefinite_cones": len(dims.psd),
        "semidefinite_rows": sum(k * (k + 1) // 2 for k in dims.psd),
    }
