"""Each candidate against docs/theory.md, worked by hand on problems in which no constant is 0 or 1."""

import numpy as np
import pytest
from numpy import exp, log, sqrt
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import binom, norm

import cvxagg as ca
from cvxagg import theory
from cvxagg.theory.families import decay, growth

SQUARE = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
DELTA, T = 0.05, log(20)


def bound(*args, draws=0, **options):
    return theory.bound(*args, draws=draws, **options)


def values(found, *names):
    return pytest.approx([found[name].value for name in names], rel=1e-6)


def bend(theta):
    return expit(theta) * expit(-theta)


def test_fixed_design():
    F, problem = np.tile(3 * SQUARE, (25, 1)), (ca.Gaussian(5), ca.Ball(1, 0.7))
    mean, tail = (bound(F, *problem, delta, sigma2=2, tau2=7) for delta in (None, DELTA))
    assert values(mean, "A1", "B0", "B1") == [2 * 2 / 1000, 2.1 * sqrt(2 * 2) / 50, 2.1 * sqrt(7 * 2) / 50]
    assert values(tail, "A2", "B2") == [
        7 * (2 + 2 * sqrt(2 * T) + 2 * T) / 1000,
        4.2 * sqrt(14 * log(80)) / 50,
    ]
    assert values(bound(F[:, :1], *problem, DELTA, tau2=7), "A2") == [7 * log(40) / 500]


def test_the_least_trials_give_the_curvature_and_the_most_give_the_noise():
    found = bound(np.tile(SQUARE, (25, 1)), ca.Binomial(np.tile([2, 9], 50)), ca.Ball(1, 0.7))
    assert values(found, "A1", "B1") == [9 / 4 * 2 / (200 * 2 * bend(0.7)), 0.7 * 1.5 * sqrt(2) / 10]


def test_known_design():
    options = {"design": "known", "population": 3 * SQUARE, "n": 100, "sigma2": 2, "tau2": 7, "mean_bound": 4}
    mean, tail = (bound(SQUARE, ca.Gaussian(5), ca.Ball(1, 0.7), delta, **options) for delta in (None, DELTA))
    assert values(mean, "K0", "K1", "K2") == [2.1 * sqrt(18 * 2) / 50, 18 * 2 / 1000, 2.1 * sqrt(23 * 2) / 50]
    spread = (1 + sqrt(2 * log(40))) ** 2
    assert values(tail, "K2", "K3") == [4.2 * sqrt(46 * log(80)) / 50, (sqrt(7) + 4) ** 2 * 2 * spread / 1000]
    capped = bound(SQUARE, ca.Binomial(3), ca.Ball(1, 0.7), DELTA, "known", population=SQUARE, n=100)
    kappa2 = 3 * bend(0.7)
    assert values(capped, "K1/δ", "K3") == [9 / (5 * kappa2), (sqrt(0.75) + 3) ** 2 * spread / (100 * kappa2)]


def test_random_design():
    options = {
        "design": "random",
        "population": 3 * SQUARE,
        "n": 100,
        "sigma2": 2,
        "tau2": 7,
        "mean_bound": 4,
    }
    mean, tail = (bound(SQUARE, ca.Gaussian(5), ca.Ball(1, 0.7), delta, **options) for delta in (None, DELTA))
    J, width = 6.1, 2.1 * sqrt(2)
    assert values(mean, "E0", "E1") == [width * (sqrt(2) + 2 * J) / 50, width * (sqrt(7) + 2 * J) / 50]
    expected = 2 * (J * width + 2.1 * sqrt(14 * log(160)) + J * 2.1 * sqrt(2 * log(40))) / 50
    assert values(tail, "E1") == [expected]
    coins = bound(SQUARE, "bernoulli", ca.Ball(1, 0.7), None, "random", L=3, n=100)
    assert values(coins, "E2") == [1.5 * width / 10]


def test_e3_pays_for_the_ratio_of_the_curvatures():
    # θ runs from −2 to −0.5, and the oracle is the constant that matches the mean, 0.8 of 4.
    F, mean = np.ones((2, 1)), [0.5, 1.1]
    options = {"population": F, "true_mean": mean, "n": 1000}
    found = bound(F, ca.Binomial(4), ca.Box(-2, -0.5), DELTA, "random", **options)
    beta, kappa2, rho = 4 * bend(0.5), 4 * bend(2), 1 - sqrt(2 * log(60) / 1000)
    assert values(found, "E3") == [beta * (1.3 * (1 + sqrt(2 * log(60)))) ** 2 / (2000 * (kappa2 * rho) ** 2)]


# One column of ±3 with |w| ≤ 0.7, so that h(ξ) is 0.7|ξ|, and a row's θ is within 2.1 of zero.
LINE, SEGMENT, DRAWS = 3 * SQUARE[:, :1], ca.Ball(1, 0.7), 6000


def upper_limit(mean_size, deviation):
    """Bernstein's upper limit on the mean of 2.1·|a mean of 4 terms|, each with this root mean square."""
    t = log(2000) / DRAWS
    return (2.1 * mean_size + 2.1 * deviation / 2 * sqrt(2 * t)) / (1 - t / 3)


@pytest.mark.parametrize(
    ("design", "family", "options", "variance", "slope"),
    [
        ("random", ca.Gaussian(5), {"true_mean": 4}, 5, 6.1),
        ("random", ca.Gaussian(500), {"mean_bound": 4}, 500, 6.1),
        ("known", ca.Gaussian(5), {"mean_bound": 4}, 5, 4),
        ("known", ca.Binomial(2), {}, np.pi / 4, 2),
    ],
)
def test_the_width_pays_for_drawing_the_rows(design, family, options, variance, slope):
    mean, tail = (
        bound(LINE, family, SEGMENT, delta, design, population=LINE, draws=DRAWS, **options)
        for delta in (None, DELTA)
    )
    signs = 3 / 8  # The mean size of the mean of four signs.
    width = upper_limit(sqrt(variance / (2 * np.pi)), sqrt(variance)) + 2 * slope * upper_limit(signs, 1)
    assert mean["W1"].value == pytest.approx(width / family.dispersion, rel=0.025)
    deviation = 4.2 * (sqrt(variance) + slope) / 2
    assert values(tail, "W2") == [mean["W1"].value + deviation * sqrt(19) / family.dispersion]


def test_the_width_in_known_design_with_the_true_means():
    # Each term is ±3 with chance 0.15 each, and otherwise 0.
    found = bound(LINE, "bernoulli", SEGMENT, None, "known", population=LINE, true_mean=0.3, draws=DRAWS)
    term = [0.15, 0.7, 0.15]
    size = np.convolve(np.convolve(term, term), np.convolve(term, term)) @ np.abs(np.arange(-4, 5)) / 4
    assert found["W1"].value == pytest.approx(upper_limit(size, sqrt(0.3)), rel=0.025)


def test_what_the_width_allows_for_events_that_it_never_saw():
    found = bound(LINE, "poisson", SEGMENT, true_mean=1e-14, draws=DRAWS)
    assert found["W1"].value == pytest.approx(upper_limit(0, 1e-7), rel=1e-5, abs=0)


@pytest.mark.parametrize(("family", "variance"), [(ca.Gaussian(5), 5), (ca.Binomial(2), np.pi / 4)])
def test_the_width_of_gaussian_scores(family, variance):
    mean, tail = (bound(LINE, family, SEGMENT, delta, draws=DRAWS) for delta in (None, 1e-9))
    few = [bound(LINE, family, SEGMENT, draws=100, seed=seed)["W1"].value for seed in range(20)]
    deviation = 2.1 * sqrt(variance) / 2 / family.dispersion
    allowance = 4 * sqrt((1 - 2 / np.pi) / DRAWS)
    assert mean["W1"].value == pytest.approx(deviation * (sqrt(2 / np.pi) + allowance), rel=0.02)
    assert np.mean(few) == pytest.approx(deviation * (sqrt(2 / np.pi) + 0.4 * sqrt(1 - 2 / np.pi)), rel=0.05)
    lipschitz = min(2 * deviation, sqrt(2 * np.pi) * mean["W1"].value)
    assert values(tail, "W2") == [mean["W1"].value + lipschitz * sqrt(2 * log(1e9))]


def test_the_width_gives_a_lipschitz_constant_where_the_ball_is_far_too_large():
    mean, tail = (bound(LINE, ca.Gaussian(5), ca.Box(9, 10), delta, draws=100) for delta in (None, 1e-9))
    assert values(tail, "W2") == [mean["W1"].value * (1 + sqrt(2 * np.pi * 2 * log(1e9)))]


def test_the_simulated_quantile_of_the_width():
    found = bound(LINE, ca.Gaussian(5), SEGMENT, DELTA, draws=DRAWS)
    level = binom.ppf(0.999, DRAWS, 0.95) / DRAWS
    assert found["W2"].value == pytest.approx(4.2 * sqrt(5) / 2 * norm.ppf(0.5 + level / 2) / 5, rel=0.03)


FAMILIES = [
    ca.Gaussian(2),
    ca.Bernoulli(),
    ca.Poisson(),
    ca.Gamma(3),
    ca.InverseGaussian(3),
    ca.NegativeBinomial(2),
]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_each_familys_curvature_changes_no_faster_than_claimed_and_at_times_as_fast(family):
    theta, u = np.meshgrid([-9, -3, -0.5, -0.02], np.geomspace(1e-3, 20, 60))
    theta, u = (
        np.tile(theta.ravel(), 2),
        np.r_[u.ravel(), -u.ravel()] * np.tile(np.minimum(-theta.ravel(), 1), 2),
    )
    kept = theta + u < family.domain[1]
    theta, u = theta[kept], u[kept]
    here, rate, scale = family.curvature(theta), decay(family, theta), growth(family, theta)
    assert np.max(log(here / family.curvature(theta + u)) / np.abs(u) - rate) == pytest.approx(
        -0.005, abs=0.0051
    )
    rise = family.value(theta + u, family.mean(theta))
    assert np.all(2 * rise * (1 - scale * np.abs(u)) <= here * u**2 * (1 + 1e-4))
    step = -theta / 1000
    fourth = (family.curvature(theta + step) - 2 * here + family.curvature(theta - step)) / step**2
    assert np.all(fourth <= 12 * scale**2 * here + 1e-12)


def score_length(trace, square, largest, extra, scale, d, delta):
    by_moments = sqrt(trace + sqrt((2 * square + extra) * (1 - delta) / delta))
    t = d * log(5) - log(delta)
    return min(by_moments, 8 / 7 * (sqrt(2 * largest * t) + scale * t))


def omega(nu):
    return -log(1 - nu) - nu


@pytest.mark.parametrize("delta", [DELTA, 1e-6])
@pytest.mark.parametrize(
    ("family", "mean", "rate", "scale"),
    [
        (ca.Poisson(), 0.4, 1, 1 / 3),
        (ca.Binomial(3), 1.2, 1, 1 / 3),
        (ca.Gamma(3), 4, 8, 4 / 3),
        (ca.InverseGaussian(30), 2, 12, 8 / 30),
        (ca.NegativeBinomial(2), 3, 4, 1 / 3 + 1 / log(5 / 3)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_l2_in_fixed_design(family, mean, rate, scale, delta):
    # Two orthogonal columns, one of them constant: in the Hessian's metric every row has length √(2/h).
    n, a, trials = 4000, family.dispersion, getattr(family, "trials", 1)
    F, h = (
        np.tile(3 * SQUARE[:2], (n // 2, 1)),
        trials * family.curvature(family.link(np.array(mean / trials))),
    )
    row = sqrt(2 / h)
    extra = 12 * a * h * scale**2 * row**4 / n**3
    length = score_length(2 * a / n, 2 * (a / n) ** 2, a / n, extra, scale * row / n, 2, delta)
    kl, l2 = (bound(F, family, ca.Unconstrained(), delta, true_mean=mean, metric=m) for m in ("kl", "l2"))
    rho = rate * row
    assert values(kl, "L2") == [omega(rho * length) / (a * rho**2)]
    assert values(l2, "L2") == [(log(1 - rho * length) / rho) ** 2 / h]


def test_l2_is_attained_by_a_poisson_mean_that_falls_short():
    n, F = 400, np.ones((400, 1))
    found, best = (
        bound(F, "poisson", ca.Unconstrained(), DELTA, true_mean=1),
        theory.oracle(F, 1, "poisson", ca.Box()),
    )
    length = score_length(1 / n, 1 / n**2, 1 / n, 12 / 9 / n**3, 1 / (3 * n), 1, DELTA)
    assert values(found, "L2") == [best.excess([log(1 - length)])]


def test_l1_and_the_bounds_from_each_rows_curvature():
    n, F, shape = 100, np.ones((100, 1)), ca.Box(-3, 2)
    mean, tail = (bound(F, "poisson", shape, delta, true_mean=1) for delta in (None, DELTA))
    least = 2 * (1 - 4 * exp(-3)) / 9
    length = score_length(1 / n, 1 / n**2, 1 / n, 12 / 9 / n**3, 1 / (3 * n), 1, DELTA)
    assert values(mean, "R1") == [1 / (2 * n * least)] and values(tail, "R2") == [length**2 / (2 * least)]
    levels = 0.1 ** np.arange(1, 9)
    lengths = np.array([score_length(1 / n, n**-2, 1 / n, 12 / 9 / n**3, 1 / (3 * n), 1, d) for d in levels])
    quantiles, worst = omega(lengths), exp(2) - 3
    chains = [
        quantiles[i] / (n * lengths[i] ** 2) + levels[i:j] @ quantiles[i + 1 : j + 1] + levels[j] * worst
        for j in range(8)
        for i in range(j + 1)
    ]
    assert values(mean, "L1") == [min(chains)]


def test_each_rows_curvature_without_the_true_means():
    F, trials = np.tile([[1.0, 0], [0, 3]], (50, 1)), np.tile([2, 9], 50)
    mean, tail = (bound(F, ca.Binomial(trials), ca.Box(-1, 1), delta) for delta in (None, DELTA))
    ratios = 1 / (400 * bend(np.array([1, 3])))
    assert values(mean, "R1") == [ratios.sum() / 2]
    assert values(tail, "R2") == [(ratios.sum() + 2 * sqrt(ratios @ ratios * T) + 2 * ratios[1] * T) / 2]


def random_score(n, h, variances, biases, scale, delta):
    """`score_length` for a constant column, whose rows are equally likely to have each variance and bias."""
    second, centre = np.mean(variances + biases**2) / h / n, abs(np.mean(biases)) / sqrt(h)
    variance = second - centre**2 / n
    fourth = np.mean(((3 * variances**2 + 12 * variances * scale**2) ** 0.25 + np.abs(biases)) ** 4)
    extra = (fourth**0.25 / sqrt(h) + centre) ** 4 / n**3
    largest = np.max(scale + np.abs(biases) + sqrt(variances)) / sqrt(h) / n
    return variance, score_length(variance, variance**2, second, extra, largest, 1, delta)


@pytest.mark.parametrize("delta", [DELTA, 1e-6])
def test_l2_in_known_design(delta):
    F, mean = np.ones((2, 1)), np.array([1.0, 5])
    found = bound(F, "poisson", ca.Unconstrained(), delta, "known", population=F, true_mean=mean, n=500)
    _, length = random_score(500, 3, mean, mean, 1 / 3, delta)
    assert values(found, "L2") == [3 * omega(length / sqrt(3))]


@pytest.mark.parametrize("delta", [DELTA, 1e-6])
@pytest.mark.parametrize("family", [ca.Poisson(), ca.Gamma(2)], ids=lambda family: family.name)
def test_l2_in_random_design(family, delta):
    F, mean, n, gamma = np.ones((2, 1)), np.array([1.0, 5]), 3000, family.name == "Gamma"
    found = bound(F, family, ca.Unconstrained(), delta, "random", population=F, true_mean=mean, n=n)
    h, rate, variances, scale = (9, 6, mean**2 / 2, mean / 2) if gamma else (3, 1, mean, 1 / 3)
    _, length = random_score(n, h, variances, mean - 3, scale, delta / 2)

    def least(radius):
        secant, t = (1 - exp(-rate * radius / sqrt(h))) / (rate * radius / sqrt(h)), log(2 / delta) / n
        return secant * (1 - exp(-sqrt(2 * t)) - t) / sqrt(2 * t)

    radius = brentq(lambda r: r * least(r) - length, 1e-9, 5)
    move = radius / sqrt(h)
    most = 1 / (1 - 3 * move) if gamma else 2 * (exp(move) - 1 - move) / move**2
    # The search for a radius may overshoot by 2%, of which a small part reaches the bound.
    assert 1 <= found["L2"].value / (most * radius**2 / (2 * family.dispersion)) < 1.01


def test_an_intercept_in_least_squares_adds_the_error_of_the_mean():
    F, shape, family = np.tile(3 * SQUARE, (25, 1)), ca.Ball(1, 0.7), ca.Gaussian(5)
    mean, tail = (bound(F + 10, family, shape, delta, intercept=True, L=13) for delta in (None, DELTA))
    assert values(mean, "A1", "B1") == [3 / 200, bound(F, family, shape)["B1"].value + 1 / 100]
    assert values(tail, "A2", "B2") == [
        (3 + 2 * sqrt(3 * T) + 2 * T) / 200,
        bound(F, family, shape, 0.045)["B2"].value + 2 * log(400) / 100,
    ]
    known = bound(F + 10, family, shape, None, "known", population=F + 10, intercept=True, mean_bound=4)
    assert values(known, "K2") == [2.1 * sqrt(21 * 2) / 50 + 21 / 500]


@pytest.mark.parametrize("design", ["fixed", "known", "random"])
def test_an_intercept_is_confined_by_the_mean_response(design):
    F, n, t = np.tile(SQUARE, (100, 1)), 400, log(3 / 0.005)
    options = {"true_mean": 0.3 + 0.1 * F[:, 0], "population": None if design == "fixed" else F}
    found = bound(F, "bernoulli", ca.Ball(1, 0.7), DELTA, design, intercept=True, **options)
    variance, scale = (0.2, 1 / 3) if design == "fixed" else (0.21, 1 / 3 + 0.1 + sqrt(0.24))
    error = sqrt(2 * variance * t / n) + scale * t / n
    length = logit(0.3 + error) - logit(0.3 - error) + 1.4
    assert found.constants["theta_min"] == pytest.approx(logit(0.3 - error) - 1.4)
    if design == "random":
        radius = 0.7 + length / 2
        assert values(found, "E2") == [radius * (1.5 * sqrt(3) + 2 * sqrt(-2 * log(0.045))) / 20]
    else:
        name, tau2 = ("B2", 0.25) if design == "fixed" else ("K2", 0.25 + 0.4**2)
        assert values(found, name) == [1.4 * sqrt(2 * tau2 * log(4 / 0.045) / n) + error * length]


def test_sample_weights_and_offsets():
    F, weight, offset = np.tile(SQUARE, (25, 1)), np.tile([1, 1, 3, 3], 25), np.tile([0, 0, 0, -0.5], 25)
    found = bound(F, "bernoulli", ca.Ball(1, 0.7), sample_weight=weight, offset=offset)
    squares = np.sum((weight / weight.sum()) ** 2)
    assert values(found, "A1", "B1") == [0.25 * 2 * 3 / 200 / (2 * bend(1.2)), 0.7 * sqrt(0.25 * 2 * squares)]
    assert not found["A1"].printed
    options = {"population": F, "sample_weight": weight, "offset": offset}
    found = bound(F, "bernoulli", ca.Ball(1, 0.7), None, "random", **options)
    assert values(found, "E2") == [1.5 * 1.5 * 0.7 * sqrt(2) / 10]


def test_weighted_least_squares_has_its_exact_mean_excess():
    rng = np.random.default_rng(0)
    F, weight = rng.normal(size=(30, 3)), rng.exponential(size=30) * (np.arange(30) > 2)
    X = np.column_stack([F, np.ones(30)])
    hat = X @ np.linalg.solve(X.T * weight @ X, X.T * weight)
    found = bound(F, ca.Gaussian(5), ca.Unconstrained(), sample_weight=weight, intercept=True)
    assert found.value == pytest.approx(np.average(np.sum(hat**2, axis=1), weights=weight) / 2)


def test_the_selection_bounds():
    F = np.tile([[0.5, -1, 0], [0, 0.2, 1]], (50, 1))
    assert theory.selection_bound(F, "gaussian").value == pytest.approx(2 * log(3) / 100)
    assert theory.selection_bound(F, ca.Gaussian(5), DELTA, tau2=7).value == pytest.approx(14 * log(60) / 500)
    assert theory.selection_bound(F, "bernoulli", DELTA).value == pytest.approx(log(60) / (200 * bend(1)))
    counts = theory.selection_bound(F, "poisson", true_mean=np.tile([2, 3], 50))
    assert counts.value == pytest.approx((2 * 3 * exp(1) + 1.5 / 3) * log(3) / 100)
    sizes = theory.selection_bound(F - 2, ca.Gamma(5), true_mean=2)
    assert sizes.value == pytest.approx((2 * 0.8 * 9 + 0.4 * 1.5) * log(3) / 20)
    assert "true_mean=" in repr(theory.selection_bound(F, "poisson"))


def test_theorem_4_3_is_printed_with_the_samples_own_phi():
    population, sample = np.array([[1.0], [3.0]]), np.full((10, 1), 3.0)
    options = {"population": population, "mean_bound": 1}
    (printed,) = bound(sample, ca.Gaussian(5), SEGMENT, DELTA, "known", **options)["K3"].printed
    assert (printed.source, printed.value) == ("Theorem 4.3", pytest.approx(4 * (10 * 9 / 5) / 100 * T))
    (printed,) = bound(sample, ca.Gaussian(5), SEGMENT, DELTA, "known", n=50, **options)["K3"].printed
    assert "at its mean" in printed.source and printed.value == pytest.approx(4 / 50 * T)


@pytest.mark.parametrize("sign", [1, -1])
def test_each_constant_comes_from_the_worst_row_and_column(sign):
    F, mean = sign * np.array([[0.2, 0.1], [-0.1, 0.3], [-1.5, -0.5]]), np.array([1.0, 2.5, 0.4])
    options = {"population": F, "true_mean": mean, "n": 1000}
    found = bound(F, ca.Binomial(3), ca.Simplex(), DELTA, "random", **options).constants
    fitted = 3 * expit(F @ theory.oracle(F, mean, ca.Binomial(3), ca.Simplex()).weights)
    expected = {
        "L": 1.5,
        "K": 3 * np.diag(F @ np.linalg.pinv(F)).max(),
        "theta_min": F.min(),
        "theta_max": F.max(),
        "kappa2": 3 * bend(1.5),
        "beta": 0.75,
        "sigma2": 2 / 3,
        "J": np.abs(3 * expit(F) - mean[:, None]).max(),
        "A": np.abs(fitted - mean).max(),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert bound(F, "bernoulli", ca.Simplex()).constants["L_rms"] == pytest.approx(sqrt(2.3 / 3))


def test_the_width_on_uneven_rows_and_an_uneven_set():
    F, weight = np.ones((2, 1)), np.array([0.5, 1.5])
    mean, tail = (
        bound(F, ca.Binomial([2, 9]), SEGMENT, delta, sample_weight=weight, draws=100)
        for delta in (None, 1e-9)
    )
    by_ball = sqrt(9 * np.pi / 8) * 1.4 * np.linalg.norm(weight) / 2
    assert values(tail, "W2") == [
        mean["W1"].value + min(by_ball, sqrt(2 * np.pi) * mean["W1"].value) * sqrt(2 * log(1e9))
    ]
    # From the simplex's centre, θ reaches 4.2 one way and 2.1 the other.
    found = bound(np.tile([6.3, 0, 0], (4, 1)), "poisson", ca.Simplex(), true_mean=1e-14, draws=DRAWS)
    assert found["W1"].value == pytest.approx(2 * upper_limit(0, 1e-7), rel=1e-5, abs=0)


def test_l2_allows_for_the_far_end_of_the_set():
    F = np.ones((1, 1))
    free, one_sided = (
        bound(F, "poisson", shape, DELTA, "random", population=F, true_mean=1, n=300)["L2"].value
        for shape in (ca.Unconstrained(), ca.Box(-9, 1e-3))
    )
    assert one_sided == pytest.approx(free)


def test_an_intercept_with_sample_weights_and_an_offset():
    F, weight, offset, t = SQUARE[:2, 1:], np.array([0.5, 1.5]), np.array([0, 0.4]), log(3 / 0.005)
    options = {"population": F, "n": 900, "true_mean": 2, "sample_weight": weight, "offset": offset}
    found = bound(F, "poisson", SEGMENT, DELTA, "random", intercept=True, **options).constants
    error = (sqrt(5 * t / 900) + 1.5 * (1 / 3 + sqrt(2)) * t / 900) / (1 - sqrt(2.5 * t / 900))
    # The centred column is 1.5 and −0.5, so that without the intercept θ is within 1.05 of zero.
    assert [found["theta_min"], found["theta_max"]] == pytest.approx(
        [log(2 - error) - 2.1, log(2 + error) + 2.1]
    )
    found = bound(F, ca.Gaussian(5), ca.Ball(1, 0), intercept=True, sample_weight=weight)
    assert values(found, "B1") == [1.25 / 2]
    assert theory.selection_bound(SQUARE[:2], "gaussian", sample_weight=weight).value == pytest.approx(
        1.5 * log(2)
    )
