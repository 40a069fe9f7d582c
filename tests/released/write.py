"""Write the files in a folder such as ``0.1.0``, with the release that is installed. Run it once a release.

    python -m tests.released.write

Beside the pickles and saved models goes ``expected.json``: what each held and predicted when it was written.
"""

import json
import pickle
from contextlib import chdir
from operator import attrgetter
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
from click.testing import CliRunner

import cvxagg as ca
from cvxagg.cli import main
from tests.released.machines import Centres, Line

FIT = "weights intercept objective gap proof converged gradient route solver seconds names notes"
PATH = "parameter values weights intercepts objectives gaps"
CHOICE = "parameter values deviance error best cautious path.weights"
LEARNED = (
    "weights_ intercept_ coef_ classes_ radius_ gap_ alpha_ beta_ epsilon_ agree_ n_features_in_ "
    "feature_names_in_ fit_.objective curve_.deviance"
)
COMMANDS = {
    "gaussian": "fit --target y --columns a,b,c --intercept --set ball:gamma=2,radius=0.5",
    "bernoulli": "fit --target side --positive up --columns p,q --family bernoulli --scale mean",
    "poisson": "fit --target count --columns a,b --family poisson --scale link --offset c",
    "negative-binomial": "fit --target count --columns p,q --family negative_binomial:r=3 --scale mean",
    "log-score": "fit --columns a,b,c --family log_score --scale link",
    "mixcobra": "mixcobra --target y --inputs a --columns b,c",
    "mixcobra-classes": "mixcobra --target side --inputs a --columns p,q",
}


def fits(F, y, counts, new):
    """Each fit with the arguments of its `predict`. Among them they hold every loss and set."""
    sizes, named = np.exp(y), pd.DataFrame(F, columns=list("abc"))
    plain = {
        "gaussian": (named, y, ca.Gaussian(2.0), ca.Simplex() & ca.TopK(1, 0.45)),
        "binomial": (F, np.minimum(counts, 3), ca.Binomial(3), ca.Box(0, [0.2, 1, 1])),
        "logistic": (F, y > 0, ca.Logistic(), ca.GroupBall([0, 0, 1], 1.0)),
        "exponential": (F, y > 0, ca.Exponential(), ca.Ellipsoid(np.eye(3), 0, 0.5)),
        "hinge": (F, y > 0, ca.Hinge(), ca.Ball(1, 1)),
        "gamma-log-link": (F, sizes, ca.GammaLogLink(), ca.Ordered() & ca.NonNegative()),
        "negative-binomial-log-link": (F, counts, ca.NegativeBinomialLogLink(2), ca.TotalVariation(0.1)),
        "log-score": (F, None, ca.LogScore(), ca.Simplex()),
        "own-set": (F, y, "gaussian", lambda w: [cp.norm2(w) <= 0.5]),
        "polytope": (F, y, "gaussian", ca.Polytope(np.ones((1, 3)), 0.5)),
        "free": (F, y, "gaussian", ca.Unconstrained()),
    }
    for name, arguments in plain.items():
        yield name, ca.aggregate(*arguments), [new]
    means = {
        "gamma": (sizes, ca.Gamma(), ca.KLBall(radius=0.1)),
        "inverse-gaussian": (sizes, ca.InverseGaussian(), ca.Simplex()),
        "negative-binomial": (counts, ca.NegativeBinomial(2), ca.Simplex()),
    }
    for name, arguments in means.items():
        yield name, ca.aggregate(np.exp(F), *arguments, scale="mean"), [np.exp(new)]
    chances, new_chances = 1 / (1 + np.exp(-F)), 1 / (1 + np.exp(-new))
    yield "bernoulli", ca.aggregate(chances, y > 0, "bernoulli", scale="mean", method="conic"), [new_chances]
    free = {"intercept": True, "offset": F[:, 0] / 4, "penalty": lambda w: 0.1 * cp.norm1(w)}
    yield "poisson", ca.aggregate(F, counts, "poisson", ca.Unconstrained(), **free), [new, new[:, 0]]
    scores, new_scores = (table[:, None, :] * np.arange(3)[:, None] for table in (F, new))
    yield "multinomial", ca.aggregate(scores, np.minimum(counts, 2), "multinomial"), [new_scores]


def estimators(F, y, counts):
    lines, voters = ([(f"m{j}", machine(j)) for j in range(3)] for machine in (Line, Centres))
    sides, thirds = np.where(y > 0, "up", "down"), np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    return {
        "stack-regressor": ca.StackRegressor(lines).fit(pd.DataFrame(F, columns=list("abc")), y),
        "stack-counts": ca.StackRegressor(lines, "poisson", ca.Ball(1, 1), fit_intercept=True).fit(F, counts),
        "stack-classifier": ca.StackClassifier(voters).fit(F, sides),
        "stack-three-classes": ca.StackClassifier(voters).fit(F, thirds),
        "likelihood-regressor": ca.LikelihoodRegressor(ca.Ball(1, 0.5), family="poisson").fit(F, counts),
        "likelihood-classifier": ca.LikelihoodClassifier(ca.Ball(2, 1)).fit(F, sides),
        "likelihood-three-classes": ca.LikelihoodClassifier(ca.Ball(2, 1)).fit(F, thirds),
        "boosting-stumps": ca.BoostingClassifier(radius=[0.5, 2], cv=2).fit(F, sides),
        "boosting-machines": ca.BoostingClassifier(voters, radius=1.0).fit(F, sides),
        "mixcobra-regressor": ca.MixCobraRegressor(lines).fit(F, y),
        "mixcobra-residuals": ca.MixCobraRegressor(lines, residuals=True).fit(F, y),
        "mixcobra-classifier": ca.MixCobraClassifier(voters).fit(F, sides),
        "mixcobra-classifier-residuals": ca.MixCobraClassifier(voters, residuals=True).fit(F, thirds),
        "cobra-regressor": ca.CobraRegressor(lines).fit(F, y),
        "cobra-classifier": ca.CobraClassifier(voters).fit(F, thirds),
    }


def everything(F, y, counts, new):
    """Each object's name, the object, the attributes to record, and the arguments of its predictions."""
    for name, fit, arguments in fits(F, y, counts, new):
        yield f"fit-{name}", fit, FIT, arguments
    model = ca.Model(F, y, "gaussian", ca.Ball(1), intercept=True)
    yield "path", ca.path(model, [0.1, 0.5, 2]), PATH, [new]
    yield "choice", ca.cross_validate_path(model, [0.1, 0.5, 2], cv=3), CHOICE, [new]
    sides, rows = np.where(y > 0, "up", "down"), "F y sample_weight rows"
    mixed = [new[:, :1], new[:, 1:]]
    yield "mixcobra", ca.mixcobra.combine(F[:, :1], F[:, 1:], y), f"{rows} alpha beta", mixed
    compact = ca.mixcobra.combine(F[:, :1], F[:, 1:], sides, kernel="epanechnikov")
    yield "mixcobra-classes", compact, f"{rows} alpha beta classes", mixed
    yield "cobra", ca.mixcobra.cobra(F, y), f"{rows} epsilon agree", [new]
    for name, estimator in estimators(F, y, counts).items():
        yield name, estimator, LEARNED, [new]


def attribute(stored, name):
    return np.asarray(attrgetter(name)(stored)).tolist()


def predictions(stored, arguments):
    """What each method that predicts gives. A path speaks through its last fit, and a choice its best."""
    predictor = (
        stored[-1] if isinstance(stored, ca.Path) else stored.fit if hasattr(stored, "best") else stored
    )
    arguments = [np.array(argument) for argument in arguments]
    if hasattr(predictor, "feature_names_in_"):
        arguments = [pd.DataFrame(arguments[0], columns=predictor.feature_names_in_)]
    classifies = hasattr(predictor, "classes_") or getattr(predictor, "classes", None) is not None
    methods = ["predict", "predict_proba"] if classifies else ["predict"]
    return {method: np.asarray(getattr(predictor, method)(*arguments)).tolist() for method in methods}


def command(*words):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def study(folder):
    problem = ca.study.Problem("counts", ca.study.synthetic("poisson", ca.Simplex(), n=30, M=3), seed=1)
    return ca.study.compare([problem], ["CLARABEL"], repeats=2, out=folder)


def write():
    rng = np.random.default_rng(0)
    F, new = rng.normal(size=(30, 3)).round(3), rng.normal(size=(4, 3)).round(3)
    y = (F @ [0.8, 0.5, 0.2] + 0.5 * rng.normal(size=30)).round(3)
    counts = rng.poisson(np.exp(y / 2))
    expected = {}
    for name, stored, names, arguments in everything(F, y, counts, new):
        Path(f"{name}.pickle").write_bytes(pickle.dumps(stored))
        held = [name for name in names.split() if getattr(stored, name.split(".")[0], None) is not None]
        expected[f"{name}.pickle"] = {
            "class": type(stored).__name__,
            "attributes": {name: attribute(stored, name) for name in held},
            "arguments": [argument.tolist() for argument in arguments],
            "predictions": predictions(stored, arguments),
        }

    table = pd.DataFrame(F, columns=list("abc")).assign(y=y, count=counts, side=np.where(y > 0, "up", "down"))
    table[["p", "q"]] = (1 / (1 + np.exp(-F[:, :2]))).round(3)
    table.to_csv("rows.csv", index=False)
    (table[:4].drop(columns=["y", "count", "side"]) * 0.9).round(3).to_csv("new.csv", index=False)
    for name, words in COMMANDS.items():
        command(*words.split(), "rows.csv", "--save", f"{name}.json")
        expected[f"{name}.json"] = json.loads(command("predict", f"{name}.json", "new.csv", "--json"))
    Path("rows.csv").unlink()
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in expected.items())
    Path("expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    study("study")
    Path("study/report.html").unlink()  # It is large, and every study writes it anew.


if __name__ == "__main__":
    folder = Path(__file__).with_name(ca.__version__)
    folder.mkdir()
    with chdir(folder):
        write()
