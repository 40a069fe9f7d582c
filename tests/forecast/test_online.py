"""Weights that move with time."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import norm

import cvxagg as ca
from cvxagg.forecast.sets import as_data
from cvxagg.routes.region import Region

LEVELS = [0.1, 0.5, 0.9]


class Squared(ca.Loss):
    def expression(self, theta, y):
        return cp.square(theta - y) / 2


def series(kind="gaussian", n=150, seed=0):
    """The first column is the best early on, and the second later."""
    rng = np.random.default_rng(seed)
    z, late = rng.normal(size=n), np.arange(n) >= n // 2
    errors = np.column_stack([0.2 + late, 1.2 - late, np.full(n, 0.8)])
    F, y = z[:, None] + errors * rng.normal(size=(n, 3)), z + 0.3 * rng.normal(size=n)
    if kind == "multinomial":
        F = softmax(F[..., None] * [-2, 0, 2], axis=2)
        return F, (z[:, None] * [-2, 0, 2] + rng.gumbel(size=(n, 3))).argmax(axis=1), kind, {"scale": "mean"}
    return {
        "gaussian": (F, y, kind, {}),
        "absolute": (F, y, kind, {}),
        "huber": (F, y, ca.Huber(0.3), {"intercept": True}),
        "quantile": (F + 0.5, y, ca.Quantile(0.9), {"intercept": True}),
        "levels": (F[..., None] + 0.4 * norm.ppf(LEVELS), y, ca.Quantile(LEVELS), {}),
        "bernoulli": (expit(2 * F).round(2), 1 * (rng.random(n) < expit(2 * z)), kind, {"scale": "mean"}),
        "binomial": (F, rng.binomial(5, expit(z)), ca.Binomial(5), {}),
        "poisson": (F, rng.poisson(np.exp(z)), kind, {}),
        "gamma": (np.exp(F), rng.gamma(5, np.exp(z) / 5), kind, {"scale": "mean"}),
        "log_score": (norm.logpdf(y[:, None], F, 0.5), None, kind, {}),
    }[kind]


KINDS = [
    "gaussian",
    "absolute",
    "huber",
    "quantile",
    "levels",
    "bernoulli",
    "binomial",
    "poisson",
    "gamma",
    "log_score",
    "multinomial",
]


def part(values, rows):
    return None if values is None else values[rows]


@pytest.mark.parametrize(("halflife", "delay"), [(None, 0), (None, 5), (10, 2)])
@pytest.mark.parametrize("kind", ["gaussian", "levels", "bernoulli", "multinomial"])
def test_the_future_cannot_change_the_past(kind, halflife, delay):
    F, y, family, options = series(kind, 120)
    before = ca.online(F, y, family, halflife=halflife, delay=delay, **options).predictions
    y = np.append(y[:90], 1 - y[90:].clip(0, 1) if kind != "gaussian" else 1e6 * y[90:])
    F[91 + delay :] = F[91 + delay :, ::-1]
    after = ca.online(F, y, family, halflife=halflife, delay=delay, **options).predictions
    assert np.array_equal(before[: 91 + delay], after[: 91 + delay])


@pytest.mark.parametrize("halflife", [None, 10])
def test_a_response_counts_as_soon_as_the_delay_allows(halflife):
    F, y, *_ = series()
    runs = [ca.online(F, y + shift * (np.arange(150) == 90), halflife=halflife, delay=3) for shift in (0, 5)]
    assert np.flatnonzero(runs[0].predictions != runs[1].predictions)[0] == 94


@pytest.mark.parametrize("shape", [ca.Simplex(), ca.Unconstrained(), lambda w: [cp.norm(w - 0.3) <= 0.2]])
def test_with_a_halflife_least_squares_is_the_discounted_fit(shape):
    F, y, *_ = series(n=60)
    run = ca.online(F, y, "gaussian", shape, halflife=9, delay=2, intercept=True)
    for t in 20, 59:
        discount = 0.5 ** (-np.arange(t - 2) / 9)
        fit = ca.aggregate(F[: t - 2], y[: t - 2], "gaussian", shape, sample_weight=discount, intercept=True)
        assert run.weights[t] == pytest.approx(fit.weights, abs=1e-5)
        assert run.predictions[t] == pytest.approx(fit.predict(F[[t]])[0], abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_it_follows_a_change_and_so_beats_the_best_fixed_weights(kind):
    F, y, family, options = series(kind, 1200)
    run = ca.online(F, y, family, **options)
    report = run.report()
    assert report["aggregate"] < report["best fixed"] <= min(report["best single"], report["equal weights"])
    assert run.weights[400:600, 0].mean() > 0.5 and run.weights[1000:, 1].mean() > 0.5
    assert run.weights.min() >= 0 and run.weights.sum(axis=1) == pytest.approx(1)
    assert "NOT CONVERGED" not in str(run)


@pytest.mark.parametrize("kind", KINDS)
def test_updates_and_a_saved_file_continue_the_same_run(kind, tmp_path):
    F, y, family, options = series(kind)
    whole, run = (ca.online(F[:n], part(y, slice(n)), family, delay=2, **options) for n in (150, 70))
    assert run.predict(F[70:72])[0] == pytest.approx(whole.predictions[70])
    run.update(F[70:71], part(y, slice(70, 71)))
    ca.save(run, tmp_path / "run.json")
    run = ca.load(tmp_path / "run.json")
    run.update(F[71:], part(y, slice(71, None)))
    assert run.predictions == pytest.approx(whole.predictions) and run.weights == pytest.approx(whole.weights)


def test_what_is_remembered_does_not_grow():
    F, y, *_ = series(n=2000)
    short, long = ca.online(F[:400], y[:400]), ca.online(F, y)
    expected = long.predict(F[:2])
    short.forget(), long.forget()
    assert len(pickle.dumps(long)) < 1.3 * len(pickle.dumps(short))
    assert long.update(F[:1], y[:1]).predictions == pytest.approx(expected[:1])


@pytest.mark.parametrize(
    "shape",
    [
        lambda w: [cp.sum(w) == 1, cp.norm(w) <= 0.7, cp.sum(cp.entr(w)) >= 0.9],
        lambda w: [cp.lambda_max(cp.bmat([[w[0], w[1]], [w[1], w[2]]])) <= 1, cp.norm(w, 3) <= 0.9],
    ],
)
def test_a_set_of_your_own_is_saved_as_its_cones(shape, tmp_path):
    F, y, *_ = series(n=24)
    whole, run = ca.online(F, y, "gaussian", shape), ca.online(F[:15], y[:15], "gaussian", shape)
    ca.save(run, tmp_path / "run.json")
    for kept in ca.load(tmp_path / "run.json"), pickle.loads(pickle.dumps(run)):
        assert kept.update(F[15:], y[15:]).weights == pytest.approx(whole.weights, abs=1e-3)
    stored, own = Region(as_data(run.constraint, 3), None, 3), Region(run.constraint, None, 3)
    assert [stored.support(z) for z in F[:4]] == pytest.approx([own.support(z) for z in F[:4]], abs=1e-6)
    assert max(map(own.violation, whole.weights[::4])) < 1e-5


def test_a_loss_of_your_own():
    F, y, *_ = series(n=60)
    assert ca.online(F, y, Squared()).weights == pytest.approx(ca.online(F, y).weights, abs=1e-6)


def test_quantiles_cover_as_they_should():
    F, y, *_ = series(n=3000)
    run = ca.online(F, y, ca.Quantile(LEVELS), intercept=True)
    assert (np.diff(run.predictions) >= 0).all() and run.weights.shape == (3000, 3, 3)
    assert run.report().coverage == pytest.approx((y[:, None] <= run.predictions).mean(axis=0))
    assert run.report().coverage == pytest.approx(LEVELS, abs=0.025)


def test_an_extreme_level_does_not_overshoot_at_the_start():
    F, y, *_ = series(n=1200)
    report = ca.online(F + 0.5, y, ca.Quantile(0.03), intercept=True).report()
    assert report["aggregate"] < 1.3 * report["best fixed"]


def test_a_set_may_name_the_columns(tmp_path):
    F, y, *_ = series(n=40)
    run = ca.online(dict(zip("abc", F.T, strict=True)), y, "gaussian", lambda w: [w["c"] == 0.4, w >= 0])
    ca.save(run, tmp_path / "run.json")
    assert ca.load(tmp_path / "run.json").update(F, y).weights[:, 2] == pytest.approx(0.4)


def test_a_hopeless_column_does_no_lasting_harm():
    F, y, *_ = series(n=600)
    plain, spoilt = (np.mean((ca.online(G, y).predictions - y)[50:] ** 2) for G in (F, np.c_[F, y + 1e3]))
    assert spoilt < 1.25 * plain


def test_gaps():
    F, y, *_ = series()
    F[10, 0] = F[20] = y[30] = np.nan
    frame = pd.DataFrame(F, columns=["a", "b", "c"])
    run = ca.online(frame, y)
    assert np.flatnonzero(np.isnan(run.predictions)).tolist() == [20]
    assert run.predictions[10] == pytest.approx(run.weights[10] @ [F[10, 1:].mean(), *F[10, 1:]])
    assert "1 missing entries were filled, and 2 rows were dropped" in str(run)
    assert run.report()["aggregate"] == pytest.approx(np.nanmean((run.predictions - y) ** 2))
    assert run.predict(frame[["c", "a", "b"]][:3]) == pytest.approx(F[:3] @ run.next_weights)
    assert np.flatnonzero(np.isnan(ca.online(F, y, missing="drop").predictions)).tolist() == [10, 20]
    with pytest.raises(ValueError, match=r"'a'.*rows 10, 20"):
        ca.online(frame, y, missing="raise")
    assert len(run.plot().axes[0].lines) == 3


@pytest.mark.parametrize(("stretch", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e4)])
def test_units_do_not_matter(stretch, shift):
    F, y, *_ = series()
    moved = ca.online(F * stretch + shift, y * stretch + shift)
    assert moved.weights == pytest.approx(ca.online(F, y).weights, abs=1e-3)


def test_series_that_tell_nothing():
    assert ca.online(np.ones((40, 3)), np.ones(40)).predictions == pytest.approx(1)
    assert ca.online(np.arange(40.0), np.ones(40)).predictions == pytest.approx(np.arange(40))


def test_refused_rows_leave_the_run_as_it_was():
    F, y, *_ = series("poisson")
    run = ca.online(F[:50], y[:50], "poisson")
    with pytest.raises(ValueError, match="overflows"):
        run.update(np.vstack([F[50:90], 1e4 + F[90:]]), y[50:])
    assert run.update(F[50:], y[50:]).predictions == pytest.approx(ca.online(F, y, "poisson").predictions)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": -1}, "delay"),
        ({"delay": 1.5}, "delay"),
        ({"halflife": 0}, "halflife"),
        ({"family": "hinge"}, "not Hinge"),
        ({"family": "bernoulli"}, 'scale="mean"'),
    ],
)
def test_bad_options_are_named(options, message):
    F, y, *_ = series("bernoulli")
    with pytest.raises(ValueError, match=message):
        ca.online(F, y, **options)


def test_a_set_that_holds_every_response_is_refused(rng):
    F, y = rng.normal(size=(200, 3)), rng.normal(size=200)
    with pytest.raises(ValueError, match="leak"):
        ca.online(F, y, constraint=lambda w: [cp.norm(F @ w - y, "inf") <= 9])
