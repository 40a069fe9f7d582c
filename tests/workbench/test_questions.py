"""Membership, projection, support and the one-call check, on sets that have no closed forms."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import cvxagg as ca
from cvxagg import workbench


def disc(radius):
    return lambda w: [cp.norm2(w) <= radius]


def lifted_diamond(w):
    up, down = cp.Variable(w.size, nonneg=True), cp.Variable(w.size, nonneg=True)
    return [w == up - down, cp.sum(up + down) <= 1]


@given(
    arrays(float, 3, elements=st.floats(-3, 3).map(lambda v: round(v, 3))), st.sampled_from([1e-6, 1, 1e6])
)
def test_answers_for_a_disc_at_any_scale(point, radius):
    length = np.linalg.norm(point)
    nearest = workbench.project(disc(radius), radius * point) / radius
    assert nearest == pytest.approx(point / max(length, 1), abs=2e-5)
    assert workbench.support(disc(radius), point) / radius == pytest.approx(length, abs=1e-6)
    if abs(length - 1) > 1e-5:
        assert workbench.contains(disc(radius), radius * point) == (length < 1)


def test_auxiliary_variables_are_projected_out():
    assert workbench.contains(lifted_diamond, [[0.5, -0.5], [0, 0], [0.5, -0.501]]).tolist() == [
        True,
        True,
        False,
    ]
    assert workbench.project(lifted_diamond, [1.0, -1.0]) == pytest.approx([0.5, -0.5], abs=1e-5)
    assert workbench.support(lifted_diamond, [2.0, -3.0]) == pytest.approx(3)


@pytest.mark.parametrize(
    ("shape", "bounded"),
    [
        (lifted_diamond, True),
        (ca.Simplex() & ca.Ordered(), True),
        (ca.TotalVariation(), False),
        (lambda w: [cp.square(w[0]) <= w[1], w[2] == 0], False),
        (lambda w: [cp.norm2(w[:2]) <= 1], False),
    ],
)
def test_boundedness(shape, bounded):
    assert workbench.is_bounded(shape, 3) is bounded


def test_an_open_direction_has_infinite_support():
    assert workbench.support(ca.Ordered(), [[1.0, 0], [-1, 1]]) == pytest.approx([np.inf, 0], abs=1e-7)


def test_an_empty_set():
    empty = ca.Simplex() & ca.Box(0, 0.1)
    assert not workbench.contains(empty, [0.1, 0.1])
    with pytest.raises(ca.InfeasibleError):
        workbench.project(empty, [0.1, 0.1])
    report = workbench.check(empty, 2)
    assert (report.convex, report.nonempty, report.ok) == (True, False, False)


def test_bad_points_are_refused():
    with pytest.raises(ValueError, match="NaN"):
        workbench.project(ca.Simplex(), [1, np.nan])
    with pytest.raises(ValueError, match="size"):
        workbench.is_bounded(ca.Simplex(), 0)


def test_check_names_cones_and_solvers():
    report = workbench.check(lambda w: [cp.sum(cp.entr(w)) >= 0.5, cp.norm2(w) <= 1], 3)
    assert report.ok and report.bounded
    assert (report.cones["exponential"], report.cones["second-order"]) == (3, 1)
    assert {"CLARABEL", "SCS"} <= set(report.solvers) and "OSQP" not in report.solvers
    assert "SCS" in workbench.check(ca.Unconstrained(), 3).solvers


@pytest.mark.parametrize("shape", [lambda w: [cp.norm2(w) >= 1], lambda w: [cp.FiniteSet(w, [0, 1])]])
def test_check_reports_a_set_that_is_not_convex(shape):
    report = workbench.check(shape, 3)
    assert report.convex is False and not report
    assert "constraint 0" in repr(report)


@pytest.mark.parametrize(
    ("method", "wrong"),
    [
        ("support", lambda self, z: np.abs(z).sum()),
        ("support", lambda self, z: z.max()),
        ("support", lambda self, z: np.nan),
        ("project", lambda self, w: w / max(np.abs(w).sum(), 1)),
        ("project", lambda self, w: w[:, 0]),
    ],
)
def test_check_catches_a_wrong_closed_form(method, wrong):
    report = workbench.check(type("Wrong", (ca.Ball,), {method: wrong})(1, 1), 4)
    assert any(fault.startswith(f"{method}()") for fault in report.faults)
    assert "DISAGREES" in repr(report)
