"""MixCobra: a kernel average over the inputs and the machines' predictions together."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cvxagg import inputs
from cvxagg.folds import copies
from cvxagg.inputs import Array, Names
from cvxagg.lazy import cached_property
from cvxagg.mixcobra.combiner import Combiner, Explanation, means, spread
from cvxagg.mixcobra.kernels import Kernel
from cvxagg.mixcobra.leave_out import SCORED_ROWS, Rows, sample_rows
from cvxagg.mixcobra.smoother import Smoother
from cvxagg.progress import track
from cvxagg.tables import Table

_FARTHEST = 1e140  # The most bandwidths from the centre at which squared distances cannot overflow.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixCobra(Combiner):
    """A fitted MixCobra rule, made by `combine`. It has the fields of `Combiner`, and these.

    Attributes
    ----------
    X, input_names
        The inputs of the averaged rows, and their names if X was a data frame.
    alpha, beta
        The bandwidths of the inputs and of the machines: a number, or an array with one for each.
    mixing
        With ``anisotropic="full"``, the matrix that multiplies rows once they are divided by the bandwidths.
    kernel, standardize, offset
        As given to `combine`.
    """

    X: Array
    alpha: float | Array
    beta: float | Array
    kernel: Kernel = "gaussian"
    standardize: bool = True
    offset: Array | None = None
    input_names: Names | None = None
    mixing: Array | None = None

    def predict(self, X: Any, F: Any, *, offset: Any = None) -> NDArray[Any]:
        """The weighted mean response, or the heaviest class, for new inputs X and predictions F."""
        return self._answer(self._means(X, F, offset))

    def predict_proba(self, X: Any, F: Any, *, offset: Any = None) -> Array:
        """Each class's share of the weight, in the order of `classes`."""
        return self._probabilities(self._means(X, F, offset))

    def predict_interval(
        self, X: Any, F: Any, level: float = 0.9, *, offset: Any = None
    ) -> tuple[Array, Array]:
        """Lower and upper bounds, between which a share `level` of new responses should fall.

        An interval is centred on the prediction, and is wider where nearby rows had larger errors.
        """
        if self.classes is not None:
            raise ValueError("predict_interval needs a fit with task='regression': use predict_proba")
        centre = self.predict(X, F, offset=offset)
        half = self._error_sizes.half_widths(*self._new_rows(X, F), level)
        return centre - half, centre + half

    def explain(self, X: Any, F: Any, top: int = 10) -> Explanation:
        """The `top` rows behind each prediction, how many rows effectively made it, and if it was widened."""
        return self._explain(self._smoother.weigh, self._points(*self._new_rows(X, F)), top)

    @cached_property
    def loss(self) -> float:
        """The leave-one-out mean squared error, or Brier score. Tuning makes it optimistic."""
        return float(self.loss_surface([1.0], [1.0])[0, 0])

    def loss_surface(self, alpha_factors: Any, beta_factors: Any, scored: int = SCORED_ROWS) -> Array:
        """The leave-one-out loss with α times each of the first factors (rows), and β each of the second.

        At most `scored` rows are left out in turn, each predicted from all the others.
        """
        score = self._leave_out(scored)
        losses = [
            [
                score.loss(Smoother(self._stretched(a, b)._smoother.rows, score.totals, self.kernel))
                for b in beta_factors
            ]
            for a in track(alpha_factors, "Mapping the loss", len(alpha_factors))
        ]
        return np.array(losses) * score.unit

    def relevance(self) -> Table:
        """Each input's and machine's share of the mean squared distance between rows, and its bandwidth."""
        d, p = self.X.shape[1], self.F.shape[1]
        variances = np.bincount(self._owners, spread(self._smoother.rows) ** 2)
        names = [
            *(self.input_names or (f"x{k}" for k in range(d))),
            *(self.machine_names or (f"f{m}" for m in range(p))),
        ]
        shares = (variances / (variances.sum() or 1)).tolist()
        lines = zip(names, ["input"] * d + ["machine"] * p, self._bandwidths.tolist(), shares, strict=True)
        header = ("column", "kind", "bandwidth", "relevance")
        return Table("Relevance", header, sorted(lines, key=lambda line: -line[3]))

    def summary(self) -> Table:
        """The relevance of each column, with the size of the fit and its leave-one-out loss."""
        units = ["Bandwidths are in standardised units."] if self.standardize else []
        return replace(
            self.relevance(), title=repr(self), notes=[f"Leave-one-out loss: {self.loss:.6g}.", *units]
        )

    def plot(self) -> Any:
        """A matplotlib figure of the loss over (α, β), beside the relevance of each column."""
        from cvxagg.plots.mixcobra import plot_mixcobra

        return plot_mixcobra(self)

    def __repr__(self) -> str:
        kernel = self.kernel if isinstance(self.kernel, str) else "custom"
        size = f"{len(self.y):,} rows, {self.X.shape[1]} inputs, {self.F.shape[1]} machines"
        return f"MixCobra({self.task}, {size}, {kernel} kernel)"

    def _stretched(self, alpha_factor: float, beta_factor: float) -> Self:
        return replace(self, alpha=self.alpha * alpha_factor, beta=self.beta * beta_factor)

    def _responses(self) -> Array:
        return super()._responses() if self.offset is None else super()._responses() - self.offset

    def _copies(self) -> Rows | None:
        # Copies that fell in different folds have different predictions, so the inputs alone decide.
        return copies(self.X, self.y) if self.X.shape[1] else super()._copies()

    def _means(self, X: Any, F: Any, offset: Any) -> Array:
        if (offset is None) != (self.offset is None):
            raise ValueError("pass an offset for new rows if, and only if, the fit had one")
        X, F = self._new_rows(X, F)
        return self._predict(X, F, 0 if offset is None else read_offset(offset, len(F), self.classes))

    def _predict(self, X: Array, F: Array, offset: Any) -> Array:
        return means(self._smoother.sums(self._points(X, F))) + offset

    @cached_property
    def _left_out_errors(self) -> tuple[Rows, Array]:
        """The rows that are scored, and their responses less their leave-one-out predictions."""
        score = self._leave_out()
        return score.scored, self._responses()[score.scored] - means(score.sums(self._smoother))

    @cached_property
    def _error_sizes(self) -> Any:
        from cvxagg.mixcobra.intervals import ErrorSizes

        return ErrorSizes.of(self)

    def _columns(self, X: Array, F: Array) -> Array:
        """Inputs, then machines. One-hot labels over √2 put a squared distance of 1 on each disagreement."""
        if self.labels is not None:
            F = (F[:, :, None] == np.arange(-1, len(self.labels))) / np.sqrt(2)  # -1 is an unseen label.
        return np.hstack([X, F.reshape(len(F), -1)])

    @cached_property
    def _owners(self) -> NDArray[np.intp]:
        """The input or machine that each column belongs to."""
        d, p = self.X.shape[1], self.F.shape[1]
        width = self.F[0, 0].size if self.labels is None else len(self.labels) + 1
        return np.concatenate([np.arange(d), np.repeat(d + np.arange(p), width)])

    @property
    def _bandwidths(self) -> Array:
        return np.append(
            np.broadcast_to(self.alpha, self.X.shape[1]), np.broadcast_to(self.beta, self.F.shape[1])
        )

    @cached_property
    def _frame(self) -> tuple[Array, Array]:
        """Each column's origin and unit. The median keeps most rows near 0, where rounding is least."""
        units = np.ones(len(self._bandwidths))
        if self.standardize:
            units[: self.X.shape[1]] = spread(self.X)
            if self.classes is None:
                units[self.X.shape[1] :] = spread(self.y)
            units[units == 0] = np.inf
        some = sample_rows(len(self.y), 1_000)
        return np.median(self._columns(self.X[some], self.F[some]), axis=0), (units * self._bandwidths)[
            self._owners
        ]

    def _points(self, X: Array, F: Array) -> Array:
        return self._scaled(self._columns(X, F))

    def _scaled(self, columns: Array) -> Array:
        origin, unit = self._frame
        with np.errstate(over="ignore"):
            points = columns - origin
            points /= unit
        np.clip(points, -_FARTHEST, _FARTHEST, out=points)
        return points if self.mixing is None else points @ self.mixing

    @cached_property
    def _smoother(self) -> Smoother:
        points = self._points(self.X, self.F)
        inputs.refuse_rows(
            np.abs(points) >= _FARTHEST, f"X or F is over {_FARTHEST:g} bandwidths from its median"
        )
        return Smoother(points, self._totals, self.kernel)

    def _new_rows(self, X: Any, F: Any) -> tuple[Array, Array]:
        inputs.refuse_misaligned(X=X, F=F)
        F = self._read(F)
        if self.X.shape[1] == 0:
            return np.empty((len(F), 0)), F
        names = None if self.input_names is None else tuple(self.input_names)
        return check_inputs(inputs.as_new_table(X, "X", names, self.X.shape[1]), len(F)), F


def check_inputs(X: Array, n_rows: int) -> Array:
    if X.ndim != 2 or len(X) != n_rows:
        raise ValueError(f"X must be a table with the {n_rows:,} rows of F, but has shape {X.shape}")
    return X


def read_offset(offset: Any, n_rows: int, classes: NDArray[Any] | None) -> Array:
    table, _ = inputs.as_table(offset, "offset")
    if table.shape != (shape := (n_rows, 1 if classes is None else len(classes))):
        raise ValueError(f"offset must have shape {shape}, but has shape {table.shape}")
    if classes is not None:
        inputs.refuse_rows(
            np.abs(table.sum(axis=1) - 1) > 1e-5, "the probabilities in offset do not sum to 1"
        )
    return table
