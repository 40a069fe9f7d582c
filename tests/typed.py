"""Checked by mypy, and never run. If the public names were `Any`, the ignores below would be unused."""

import cvxagg as ca

model = ca.Model([[1.0]], [1.0])
model.solve(tol="small")  # type: ignore[arg-type]
ca.aggregate([[1.0]], [1.0]).wieghts  # type: ignore[attr-defined]  # noqa: B018
ca.Modle  # type: ignore[attr-defined]  # noqa: B018
