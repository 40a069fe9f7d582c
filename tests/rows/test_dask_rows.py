"""Dask rows against the same rows in memory. These use Dask's own threads; test_cluster.py has workers."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cvxagg as ca

N, M, CUTS = 600, 4, (250, 0, 1, 149, 200)
rng = np.random.default_rng(0)
F = rng.standard_normal((N, M))
THETA = F @ [0.5, 0.3, 0.2, 0]
LABELS = rng.binomial(1, expit(THETA)).astype(float)
TRIALS = rng.integers(0, 6, N)
WEIGHT = rng.random(N) * (np.arange(N) >= 250)  # The first block has no weight at all.


def cut(array):
    return (
        da.from_array(array, chunks=(CUTS, *(2,) * (array.ndim - 1)))
        if isinstance(array, np.ndarray)
        else array
    )


def assert_same(fit, expected):
    np.testing.assert_allclose(fit.weights, expected.weights, atol=1e-7)
    assert (fit.objective, fit.intercept) == pytest.approx((expected.objective, expected.intercept), abs=1e-7)
    assert fit.notes == expected.notes and fit.names == expected.names


CASES = {
    "twins in float32": (F[:, [0, 1, 1, 2]].astype(np.float32), THETA, "gaussian", {}),
    "weights and offsets": (
        F,
        rng.poisson(np.exp(THETA)),
        "poisson",
        {"sample_weight": WEIGHT, "offset": F[:, 3] / 9},
    ),
    "clipped means": (expit(F).round(1), LABELS, "bernoulli", {"scale": "mean"}),
    "trials": (
        F,
        rng.binomial(TRIALS, expit(THETA)),
        ca.Binomial(TRIALS),
        {"intercept": True, "offset": 0.5},
    ),
    "signed labels": (F, 2 * LABELS - 1, "exponential", {"constraint": ca.Ball(1.5, 0.2)}),
    "a domain": (F, rng.gamma(2, np.exp(THETA)), "gamma", {"constraint": ca.Ball(2), "intercept": True}),
    "classes": (rng.standard_normal((N, M, 3)), rng.integers(3, size=N), "multinomial", {}),
    "densities": (-(F**2), None, "log_score", {}),
    "a kink": (F, LABELS, "hinge", {"constraint": ca.Ball(1)}),
    "own set": (F, LABELS, "bernoulli", {"constraint": lambda w: [w >= 0, w[0] <= w[1], sum(w) == 1]}),
}


@pytest.mark.parametrize("case", CASES)
def test_arrays_give_the_answer_in_memory(case):
    table, y, family, options = CASES[case]
    fit = ca.aggregate(cut(table), cut(y), family, **{name: cut(value) for name, value in options.items()})
    expected = ca.aggregate(table, y, family, **options)
    assert_same(fit, expected)
    np.testing.assert_allclose(fit.column_deviances, expected.column_deviances, rtol=1e-6)


def test_a_known_design_and_responses_in_memory():
    options = {"family": ca.Binomial(3), "population": F[:100] * 1.1}
    assert_same(ca.aggregate(cut(F), 3 * LABELS, **options), ca.aggregate(F, 3 * LABELS, **options))


def test_a_filtered_and_shuffled_frame_keeps_its_rows_paired():
    table = pd.DataFrame(F, columns=list("abcd")).assign(y=LABELS, w=WEIGHT, key=np.arange(N) % 7)
    table = table.astype({"b": "Float64", "y": bool})
    fits = []
    for frame in dd.from_pandas(table, npartitions=3).shuffle("key", shuffle_method="disk"), table:
        frame = frame[frame["a"] > -1]
        fits.append(ca.aggregate(frame[list("abcd")], frame["y"], "bernoulli", sample_weight=frame["w"]))
    assert_same(*fits)


def test_a_few_columns_of_many_files_are_all_read(tmp_path):
    # Dask merges partitions when few columns are read, and so changes their number behind the frame's back.
    table = pd.DataFrame(np.tile(F, 5)).add_prefix("x").assign(y=LABELS)
    dd.from_pandas(table, npartitions=20).to_parquet(tmp_path)
    frame, expected = dd.read_parquet(tmp_path), ca.aggregate(table[["x0", "x1"]], LABELS, "bernoulli")
    for y in frame["y"], LABELS:
        fit = ca.aggregate(frame[["x0", "x1"]], y, "bernoulli")
        assert fit.model.shape == (N, 2)
        assert_same(fit, expected)


def test_predictions_are_lazy_and_equal():
    table = pd.DataFrame(F, columns=list("abcd"))
    fit = ca.aggregate(table, LABELS, "bernoulli", offset=WEIGHT)
    frame = dd.from_pandas(table.assign(shift=WEIGHT, text="x").iloc[:, ::-1], npartitions=3)
    for lazy in fit.predict(cut(F), WEIGHT), fit.predict(frame, frame["shift"]):
        np.testing.assert_allclose(lazy.compute(), fit.predict(F, WEIGHT))
    np.testing.assert_allclose(fit.theta(cut(F), 1.0).compute(), F @ fit.weights + 1)
    scores, y, *_ = CASES["classes"]
    stack = ca.aggregate(scores, y, "multinomial")
    np.testing.assert_allclose(stack.predict(cut(scores)).compute(), stack.predict(scores))


def spoiled(array, value, *places):
    array = array.copy()
    array[places] = value
    return array


@pytest.mark.parametrize(
    ("table", "y", "options"),
    [
        (spoiled(F, np.nan, [7, 250, 599], 2), LABELS, {}),
        (F, spoiled(LABELS, 2, np.arange(397, 410)), {}),
        (F, LABELS, {"sample_weight": spoiled(WEIGHT, -1, 444)}),
        (spoiled(F, np.inf, 3, 0), LABELS, {"sample_weight": WEIGHT}),
        (spoiled(expit(F), 1.5, 500, 1), LABELS, {"scale": "mean"}),
        (expit(3 * F), 1.0 * (THETA > 0), {}),
        (F, 1.0 * (F[:, 1] > 0), {"constraint": ca.Unconstrained()}),
    ],
)
def test_errors_are_those_in_memory_with_global_row_numbers(table, y, options):
    with pytest.raises(ValueError) as expected:
        ca.aggregate(table, y, "bernoulli", **options)
    with pytest.raises(type(expected.value)) as raised:
        ca.aggregate(cut(table), cut(y), "bernoulli", **options)
    assert str(raised.value).split(" as the ")[0] == str(expected.value).split(" as the ")[0]


FRAME = dd.from_pandas(
    pd.DataFrame({"a": spoiled(THETA, np.nan, 432), "b": THETA, "text": "x"}), npartitions=3
)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ca.aggregate(FRAME[["b", "a"]], FRAME["b"]), "column 'a', at row 432"),
        (lambda: ca.aggregate(FRAME, FRAME["b"]), "column 'text'"),
        (lambda: ca.aggregate(FRAME[["b"]], FRAME["b"].repartition(npartitions=2)), "partitions"),
        (lambda: ca.aggregate(FRAME[["b"]], FRAME["b"].map_partitions(lambda p: p[::-1])), "indexes"),
        (lambda: ca.aggregate(cut(F), THETA[1:]), "600 rows"),
        (lambda: ca.aggregate(cut(F), None), "needs responses"),
        (lambda: ca.aggregate(cut(F), THETA, sample_weight=0 * THETA), "no row has any weight"),
        (lambda: ca.Model(cut(F), THETA).take([1, 2]), "picked by number"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()
