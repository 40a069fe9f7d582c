"""The methods of a `Fit` that its optimality conditions answer. None costs anything until it is called."""

from typing import Any

from cvxagg.duality import conditions, explanation, sensitivity, ties
from cvxagg.inputs import Array
from cvxagg.lazy import cached_property
from cvxagg.tables import Table


class Questions:
    """What `Fit` can be asked about its optimum."""

    def explain(self) -> explanation.Explanation:
        """Which constraints bind, with their multipliers, and why a column got no weight."""
        return explanation.explain(self)

    def kkt(self) -> Table:
        """The residual of each Karush–Kuhn–Tucker condition, and the duality gap."""
        return conditions.kkt(self)

    @cached_property
    def variables(self) -> dict[str, Any]:
        """The values of the cvxpy variables that the set and the penalty have beside w, by name."""
        return conditions.Conditions(self).variables()

    @property
    def duals(self) -> list[Any]:
        """Each constraint's multiplier, in its shape: how fast the objective falls as it is loosened."""
        return [dual[()] for dual in conditions.Conditions(self).duals()]

    def derivative(self, parameter: Any) -> Array:
        """The derivative of the weights in a ``cp.Parameter`` of the set or the penalty.

        Returns
        -------
        ndarray of shape (M, *parameter.shape)

        Raises
        ------
        ValueError
            If it does not exist, as where a constraint starts to bind, or the weights are not unique.
        """
        return sensitivity.derivative(self, parameter)

    @cached_property
    def unique(self) -> bool:
        """False where other weights fit as well."""
        return ties.is_unique(self)

    def prediction_range(self, F: Any, offset: Any = None) -> tuple[Array, Array]:
        """The lowest and the highest prediction for each new row, over all the weights that fit as well."""
        return ties.prediction_range(self, F, offset)

    def plot_convergence(self, ax: Any = None) -> Any:
        """Draw how the objective and its proven lower bound closed in on the optimum. It returns the axes."""
        from cvxagg.plots.fit import plot_convergence

        return plot_convergence(self, ax)
