"""Folds, standard errors and the verdict, on plain arrays."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from scipy import signal, stats

from cvxagg.folds import copies, make_folds
from cvxagg.held_out import make_report, standard_errors

rng = np.random.default_rng(0)
X, y = rng.normal(size=(90, 3)).round(1), rng.integers(2, size=90)
ORIGINAL = rng.integers(90, size=200)


def with_text(frame):
    return lambda table: frame({"a": table[:, 0], "b": table[:, 1].astype(str), "c": table[:, 2]})


@pytest.mark.parametrize(
    "form", [np.asarray, sp.csr_array, np.ndarray.tolist, with_text(pd.DataFrame), with_text(pl.DataFrame)]
)
def test_copies_of_a_row_share_a_fold(form):
    folds = make_folds(4, y[ORIGINAL], X=form(X[ORIGINAL]))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(200))
    assert not any(set(ORIGINAL[train]) & set(ORIGINAL[test]) for train, test in folds)


def test_rows_that_coincide_by_chance_are_not_copies():
    cells = rng.integers(8, size=(300, 2))
    assert copies(cells, rng.integers(2, size=300)) is None
    assert copies(cells[:, :1], cells[:, 0] % 2) is None


def test_folds_keep_groups_whole_and_leave_out_rows_of_no_weight():
    groups, weight = np.resize(["a", None, 3, "d"], 90), np.resize([1.0, 2, 0], 90)
    folds = make_folds(5, y, groups=groups, weight=weight)
    assert [len(set(groups[test])) for _, test in folds] == [1, 1, 1, 1]
    assert all(weight[train].all() and weight[test].all() for train, test in folds)


def test_errors_of_independent_rows_and_of_groups_are_the_textbook_ones():
    values = rng.exponential(size=(600, 3))
    assert standard_errors(values) == pytest.approx(stats.sem(values))
    by_group = values.reshape(6, 100, 3).mean(axis=0)
    assert standard_errors(values, groups=np.arange(600) % 100) == pytest.approx(stats.sem(by_group))


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("memory", [([1], [1, -0.9]), (np.ones(24), [1]), ([1], [1])])
def test_equal_forecasters_differ_by_two_errors_in_about_one_run_of_twenty(memory, ordered):
    errors = signal.lfilter(*memory, np.random.default_rng(1).normal(size=(2, 600, 800)))
    differences = errors[0] ** 2 - errors[1] ** 2
    apart = [abs(d.mean()) > 2 * standard_errors(d[:, None], ordered=ordered)[0] for d in differences]
    assert 0.02 < np.mean(apart) < 0.08


@pytest.mark.parametrize(
    ("best", "mean", "words"),
    [
        (0.5, 0.5, "really wins"),
        (0.0, 0.5, "no clear win"),
        (-0.5, 0.5, "loses"),
        (np.inf, 0.5, "really wins"),
    ],
)
def test_the_verdict_needs_a_clear_lead_over_both_rivals(best, mean, words):
    noise = np.random.default_rng(2).normal(size=(400, 4))
    losses = 5 + noise - noise.mean(axis=0) + [best, best, mean, 0]
    report = make_report(("aggregate",), np.ones(1), losses, "loss", [])
    assert words in report.verdict
    assert report.verdict in repr(report)
    assert report.wins == (words == "really wins")
    assert report["aggregate"] == pytest.approx(5)
