"""Cone programs with a linear objective, for questions that need a yes or a no."""

from collections.abc import Callable, Iterator

import numpy as np

from cvxagg.inputs import Array
from cvxagg.solvers.backends import Solver
from cvxagg.solvers.cones import ConeProgram

Cuts = tuple[Array, Array]  # Normals on the leading variables, and their limits.
_ACCURACY = 1e-10  # The tightest tolerance that HiGHS takes.
_MOST_ROUNDS = 200  # Each adds more cuts than there are variables, so a handful is usual.


def solve_linear(program: ConeProgram) -> Array | None:
    """A minimiser, or None. Over a polyhedron it is a vertex, exact to rounding, from SciPy's HiGHS."""
    if program.polyhedral:
        from scipy.optimize import linprog

        A, b, zero = program.A.tocsr(), program.b, program.cones.zero
        options = {"primal_feasibility_tolerance": _ACCURACY, "dual_feasibility_tolerance": _ACCURACY}
        options["maxiter"] = 1_000 + 5 * sum(A.shape)  # The simplex method can cycle.
        found = linprog(program.c, A[zero:], b[zero:], A[:zero], b[:zero], (None, None), options=options)
        if found.status == 0:
            return np.asarray(found.x)
    for conservative in False, True:
        answer = Solver().run(program, _ACCURACY, conservative=conservative)
        if "solved" in answer.status:
            return answer.x
    return None


def relaxations(program: ConeProgram, violated: Callable[[Array], Cuts]) -> Iterator[tuple[Array, bool]]:
    """Kelley's cutting planes, for a program with a constraint for every row of the data.

    Yield the minimiser of each relaxation, and whether it satisfies every row. The last one may not.
    """
    previous = None
    for _ in range(_MOST_ROUNDS):
        x = solve_linear(program)
        if x is None or (previous is not None and np.array_equal(x, previous)):
            return
        normals, limits = violated(x)
        yield x, not len(limits)
        if not len(limits):
            return
        program, previous = program.with_rows(normals, limits), x
