"""What is refused, and where the message points; what is accepted; and that nothing is written to."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import cvxagg as ca

FREE = ca.Unconstrained()


@pytest.fixture
def data(rng):
    return rng.integers(-3, 4, (30, 3)).astype(float), rng.integers(2, size=30).astype(float)


def frame(F):
    return pd.DataFrame(F, columns=["a", "b", "c"])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("form", "column"),
    [(np.array, "1"), (sp.csr_array, "1"), (frame, "'b'"), (lambda F: pl.DataFrame(F, list("abc")), "'b'")],
)
def test_bad_entries_are_named(data, bad, form, column):
    F, y = data
    F[[4, 17], 1] = bad
    with pytest.raises(ValueError, match=rf"columns? {column}.*rows 4, 17"):
        ca.aggregate(form(F), y)


@pytest.mark.parametrize("bad", [np.nan, np.inf, None])
@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
def test_bad_values_in_a_vector_are_named(data, name, bad):
    values = [1.0] * 9 + [bad] + [1.0] * 20
    with pytest.raises(ValueError, match=rf"^{name} .*row 9"):
        ca.aggregate(**{"F": data[0], "y": data[1], name: values})


def test_missing_values_of_frames_and_masked_arrays_are_named(data):
    F, y = data
    F[5, 2] = np.nan
    for table in frame(F).astype("Int64"), pl.DataFrame(F, nan_to_null=True), np.ma.masked_invalid(F):
        with pytest.raises(ValueError, match="row 5"):
            ca.aggregate(table, y)


@pytest.mark.parametrize(
    ("family", "bad"),
    [
        ("bernoulli", 2),
        ("bernoulli", 0.5),
        (ca.Binomial(3), 4),
        ("poisson", -1),
        ("poisson", 1.5),
        (ca.NegativeBinomial(2), -1),
        ("gamma", 0),
        ("inverse_gaussian", -1),
    ],
)
def test_impossible_responses_are_named(family, bad):
    with pytest.raises(ValueError, match="row 2"):
        ca.aggregate(-np.ones((4, 2)), [1, 1, bad, 1], family)


def test_negative_or_absent_sample_weights(data):
    with pytest.raises(ValueError, match=r"negative.*row 29"):
        ca.aggregate(*data, sample_weight=[1] * 29 + [-1])
    with pytest.raises(ValueError, match="zero on every row"):
        ca.aggregate(*data, sample_weight=np.zeros(30))


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
def test_mismatched_lengths_and_indexes(data, name):
    given = {"F": frame(data[0]), "y": data[1]}
    with pytest.raises(ValueError, match=rf"{name} has 29 .* 30 rows"):
        ca.aggregate(**given | {name: np.ones(29)})
    with pytest.raises(ValueError, match=rf"{name}.*index.*rows 28, 29"):
        ca.aggregate(**given | {name: pd.Series(np.ones(30), [*range(28), 29, 28])})


def test_text_and_empty_tables(data):
    F, y = data
    with pytest.raises(ValueError, match="column 'b'"):
        ca.aggregate(frame(F).assign(b="x"), y)
    with pytest.raises(ValueError, match="at least one row"):
        ca.aggregate(F[:0], y[:0])


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_columns_are_matched_by_name(data, library):
    F, y = data
    table = library.DataFrame(dict(zip("abc", F.T, strict=True)))
    fit = ca.aggregate(table, y, constraint=FREE, population=table[["c", "a", "b"]])
    assert_allclose(fit.predict(table[["b", "c", "a"]]), F @ np.linalg.lstsq(F, y)[0], atol=1e-9)
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        fit.predict(table[["a", "c"]])
    with pytest.raises(ValueError, match="2 columns"):
        fit.predict(F[:, :2])


FORMS = {
    "lists": lambda F, y: (F.tolist(), y.tolist()),
    "integers": lambda F, y: (F.astype(np.int8), y.astype(np.uint8)),
    "booleans": lambda F, y: (F > 0, y > 0),
    "float32": lambda F, y: (F.astype(np.float32), y.astype(np.float32)),
    "big-endian": lambda F, y: (F.astype(">f8"), y.astype(">i4")),
    "column vector": lambda F, y: (np.asfortranarray(F), y[:, None]),
    "strided": lambda F, y: (np.repeat(F, 2, axis=1)[::-1, ::2], y[::-1]),
    "pandas": lambda F, y: (frame(F).astype("Int64"), pd.DataFrame({"y": y})),
    "polars": lambda F, y: (pl.DataFrame(F), pl.Series(y > 0)),
}


@pytest.mark.parametrize("form", FORMS)
def test_accepted_types(reference, data, form):
    F, y = data
    expected = reference(1.0 * (F > 0) if form == "booleans" else F, y, "bernoulli", simplex=False)
    assert_allclose(ca.aggregate(*FORMS[form](F, y), "bernoulli", FREE).weights, expected, atol=1e-6)


def test_inputs_may_be_read_only_and_are_never_modified(aggregate, rng):
    given = {"F": rng.random((30, 3)).round(1), "y": rng.integers(3, size=30) * 1.0, "offset": rng.random(30)}
    given["sample_weight"], trials = rng.integers(3, size=30) * 1.0, np.full(30, 4.0)
    arrays = [*given.values(), trials]
    copies = [array.copy() for array in arrays]
    for writeable in True, False:
        for array in arrays:
            array.flags.writeable = writeable
        for scale in "link", "mean":
            fit = aggregate(**given, family=ca.Binomial(trials), scale=scale, intercept=True)
            fit.predict(given["F"], given["offset"])
            fit.summary()
        for array, copy in zip(arrays, copies, strict=True):
            assert_array_equal(array, copy)


def test_a_sparse_dictionary_keeps_its_stored_form():
    # Unsorted, with a repeat.
    F = sp.csc_array(([1.0, 2, 3, 0, 4], [2, 0, 0, 1, 2], [0, 3, 5]), shape=(3, 2))
    fit = ca.aggregate(F, [5, 0, 9], constraint=FREE)
    assert_allclose(fit.weights, [1, 2])
    assert list(F.data) == [1, 2, 3, 0, 4] and list(F.indices) == [2, 0, 0, 1, 2]


def test_one_row_or_one_column(aggregate):
    assert_allclose(aggregate([[1, 5]], [2]).weights, [0.75, 0.25], atol=1e-9)
    assert aggregate([[0, 2]], [3], "poisson", scale="link").predict([[0, 2]]) == pytest.approx([3])
    assert aggregate([1, 2, 3], [5, 1, 0]).weights == pytest.approx([1], abs=1e-15)
    assert aggregate([[2]], [3], constraint=FREE).weights == pytest.approx([1.5])


def test_constant_and_zero_columns(aggregate, reference, data):
    F, y = data
    wider = np.column_stack([F, np.full(30, 7.0), np.zeros(30)])
    fit = aggregate(wider, y, "bernoulli", FREE, intercept=True)
    expected = reference(F, y, "bernoulli", simplex=False, intercept=True)
    assert_allclose(fit.theta(wider), F @ expected[:3] + expected[3], atol=1e-6)


def test_a_row_of_weight_zero_may_lie_outside_the_domain(aggregate, reference, rng):
    F, y = -rng.uniform(0.2, 2, (30, 3)), rng.gamma(2, 0.5, 30)
    F[0] = 1e6
    fit = aggregate(F, y, "gamma", sample_weight=np.arange(30) > 0)
    assert_allclose(fit.weights, reference(F[1:], y[1:], "gamma"), atol=1e-6)
