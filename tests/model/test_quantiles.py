"""Several quantiles in one fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss

import cvxagg as ca

LEVELS = [0.1, 0.4, 0.5, 0.6, 0.9]


def panel(n, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(n, 1, 1))
    Q = z + rng.normal(size=(n, 3, 1)) + np.array([[0.5], [1], [2]]) * norm.ppf(LEVELS)
    return Q, z.ravel() + rng.normal(size=n)


def test_predictions_never_cross_and_lose_no_more_than_separate_fits():
    (Q, y), (new, new_y) = panel(60), panel(500, 1)
    fit = ca.aggregate(Q, y, ca.Quantile(LEVELS), ca.Unconstrained(), intercept=True)
    peers = [QuantileRegressor(quantile=level, alpha=0).fit(Q[..., k], y) for k, level in enumerate(LEVELS)]
    separate = np.column_stack([peer.predict(new[..., k]) for k, peer in enumerate(peers)])
    assert (np.diff(separate) < 0).any() and fit.proof
    assert fit.predict(new) == pytest.approx(np.sort(separate), abs=1e-5)
    report = fit.report(new, new_y)
    losses = [mean_pinball_loss(new_y, fit.predict(new)[:, k], alpha=a) for k, a in enumerate(LEVELS)]
    assert report.pinball == pytest.approx(losses) and report["aggregate"] == pytest.approx(np.mean(losses))
    assert np.mean(losses) < np.mean(
        [mean_pinball_loss(new_y, separate[:, k], alpha=a) for k, a in enumerate(LEVELS)]
    )
    assert report.coverage == pytest.approx((new_y[:, None] <= fit.predict(new)).mean(axis=0))
    assert "coverage" in str(report) and "level 0.9" in str(fit.summary())


def test_cross_validation_reports_rows_that_chose_nothing():
    Q, y = panel(200)
    fit = ca.aggregate(Q, y, ca.Quantile(LEVELS))
    report = fit.report(cv=3)
    assert fit.objective < report["aggregate"] < report["best single"]
    assert report.coverage == pytest.approx(LEVELS, abs=0.1)


def test_names_gaps_and_files(tmp_path):
    Q, y = panel(80)
    Q[3, 1, 2] = Q[7] = np.nan
    named = {name: pd.DataFrame(Q[:, j]) for j, name in enumerate("abc")}
    with pytest.raises(ValueError, match=r"column.*'b'.*missing="):
        ca.aggregate(named, y, ca.Quantile(LEVELS))
    fit = ca.aggregate(named, y, ca.Quantile(LEVELS), missing="fill", intercept=True)
    frame = fit.predict(dict(reversed(named.items())), as_frame=True)
    assert list(frame) == LEVELS and np.flatnonzero(frame.isna().any(axis=1)).tolist() == [7]
    ca.save(fit, tmp_path / "fit.json")
    for kept in ca.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit)):
        assert kept.predict(named) == pytest.approx(frame.to_numpy(), nan_ok=True)
    assert fit.report(named, y).observations == 79 and len(fit.plot().axes[0].lines) == 3


def test_bad_levels_and_shapes_are_refused():
    Q, y = panel(20)
    for levels in [], [0.5, 0.1], [0.5, 0.5], [10, 90]:
        with pytest.raises(ValueError, match="level"):
            ca.Quantile(levels)
    with pytest.raises(ValueError, match=r"\(rows, models, 5\)"):
        ca.aggregate(Q.transpose(0, 2, 1), y, ca.Quantile(LEVELS))
    with pytest.raises(ValueError, match="one level"):
        ca.Model(Q, y, ca.Quantile(LEVELS))
