"""Eight machines' predictions on real tables, made once, so that every way of blending gets the same ones.

``splits(name)`` gives a table's three train/test splits. They are cached in the folder that BLEND_CACHE
names, by default "blend-cache" among the temporary files. Constants are chosen on ``tables(classify,
"choose")`` and figures reported on ``tables(classify, "report")``, which are every other table below.
"""

import os
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from sklearn import discriminant_analysis, ensemble, linear_model, naive_bayes, neighbors, svm, tree
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from problems.benchmarks.real_tables import Source, read

CACHE = Path(os.environ.get("BLEND_CACHE", Path(tempfile.gettempdir()) / "blend-cache"))
MOST_ROWS = 1_200
SPLITS = 3

# Each line has the R package that publishes a table, the table, its target, and the columns to leave out:
# identifiers, and other measurements of the target. The package's manual credits those who collected it.
_REGRESSION = """
AER CASchools math district school county read
AER CollegeDistance score
AER CPS1985 wage
AER CPS1988 wage
AER DoctorVisits visits
AER EquationCitations cites authors selfcites othercites theocites nontheocites
AER Guns violent state murder robbery
AER HousePrices price
AER NMES1988 visits
AER OECDGas gas
AER PhDPublications articles
AER PSID1982 wage
AER RecreationDemand trips
AER TeachingRatings eval prof
AER USSeatBelts fatalities state
carData Salaries salary
carData Wong piq id
DAAG ais pcBfat lbm
DAAG antigua harvwt id trt
DAAG nsw74psid1 re78
datasets quakes mag
Ecdat BudgetFood wfood
Ecdat BudgetItaly wfood whouse wmisc
Ecdat BudgetUK wfood wfuel wcloth walc wtrans wother
Ecdat Cigar sales
Ecdat Clothing tsales sales
Ecdat Computers price
Ecdat CRSPday crsp
Ecdat Fatality mrall
Ecdat Griliches lw80
Ecdat Males wage nr
Ecdat MedExp med
Ecdat PatentsHGH pat obsno cusip
Ecdat Produc unemp state
Ecdat Star tmathssk
Ecdat VietNamH lnmed commune lnexp12m
Ecdat Workinghours hours
ggplot2 diamonds price
ISLR Auto mpg name
ISLR Carseats Sales
ISLR College Outstate
ISLR Credit Balance ID
ISLR Hitters Salary
ISLR Wage wage logwage
MASS cpus perf name estperf
MASS gilgais e80
MASS nlschools lang class
modeldata biomass HHV sample dataset
modeldata car_prices Price
modeldata concrete compressive_strength
modeldata deliveries time_to_delivery
modeldata meats fat water protein
modeldata Sacramento price city zip
modeldata stackoverflow Salary
mosaicData Births births date
mosaicData Galton height family
mosaicData SaratogaHouses price
openintro babies bwt case
openintro satgpa fy_gpa
sklearn diabetes target
Stat2Data Diamonds TotalPrice PricePerCt
Stat2Data Fertility Embryos
Stat2Data Pines Hgt97 Diam97
survival solder skips
"""
_CLASSIFICATION = """
AER CreditCard card share expenditure
AER GSOEP9402 school
AER HealthInsurance insurance
AER HMDA deny
AER Medicaid1986 married
AER SmokeBan smoker
AER SwissLabor participation
AER TravelMode choice individual
carData Arrests released
carData BEPS vote
carData CES11 abortion id
carData Chile vote
carData Greene decision
carData Mroz lfp
carData WVS poverty
COUNT medpar died provnum type
COUNT rwm1984 outwork edlevel
DAAG dengue NoYes
DAAG frogs pres.abs
DAAG headInjury clinically.important.brain.injury
DAAG leafshape arch
DAAG monica outcome
DAAG spam7 yesno
Ecdat Benefits ui
Ecdat Catsup choice id
Ecdat Cracker choice id
Ecdat Fishing mode price catch
Ecdat HI whi wght
Ecdat Kakadu answer lower upper
Ecdat Mode choice
Ecdat Train choice id choiceid
Ecdat Treatment treat
Ecdat Yogurt choice id
ISLR Default default
ISLR OJ Purchase
ISLR Weekly Direction Today
MASS biopsy class ID
MASS crabs sex index
MASS fgl type
MASS Pima.te type
modeldata ad_data Class
modeldata attrition Attrition
modeldata cells class case
modeldata credit_data Status
modeldata hpc_data class
modeldata mlc_churn churn state
modeldata parabolic class
modeldata penguins sex
modeldata wa_churn churn
openintro email spam time
openintro hsb2 prog id
sklearn breast_cancer target
sklearn digits target
sklearn wine target
Stat2Data Gunnels Gunnel
Stat2Data ICU Survive ID
Stat2Data Titanic Survived Name SexCode
survival flchain mgus chapter
survival nwtco rel seqno edrel
survival pbc status id time
"""


def _sources(text):
    lines = map(str.split, text.strip().splitlines())
    return {item: Source(package, item, target, tuple(drop)) for package, item, target, *drop in lines}


REGRESSION, CLASSIFICATION = _sources(_REGRESSION), _sources(_CLASSIFICATION)
LONG_REGRESSION = _sources("""
nycflights13 flights air_time tailnum dest time_hour arr_time arr_delay
AER CPSSW8 earnings
""")
LONG_CLASSIFICATION = _sources("""
AER Fertility morekids
causaldata mortgages home_ownership bpl
""")


def tables(classify, half=None):
    """The tables' names: all, or the half on which to "choose" constants, or the half to "report"."""
    names = list(CLASSIFICATION if classify else REGRESSION)
    return names if half is None else names[("choose", "report").index(half) :: 2]


def machines(classify):
    """Eight cheap models of different kinds, by name."""

    def scaled(*steps):
        return make_pipeline(StandardScaler(), *steps)

    if classify:
        logistic = linear_model.LogisticRegression
        return {
            "linear": scaled(logistic(max_iter=300)),
            "discriminant": discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01),
            "bayes": naive_bayes.GaussianNB(),
            "neighbors": scaled(neighbors.KNeighborsClassifier(15)),
            "kernel": scaled(Nystroem(n_components=80, random_state=0), logistic(C=10, max_iter=300)),
            "tree": tree.DecisionTreeClassifier(max_depth=5, min_samples_leaf=5, random_state=0),
            "forest": ensemble.RandomForestClassifier(30, random_state=0),
            "boosting": ensemble.HistGradientBoostingClassifier(max_iter=40, max_depth=3, random_state=0),
        }
    return {
        "linear": scaled(linear_model.RidgeCV(np.logspace(-3, 3, 7))),
        "lasso": TransformedTargetRegressor(scaled(linear_model.Lasso(0.03)), transformer=StandardScaler()),
        "neighbors": scaled(neighbors.KNeighborsRegressor(10)),
        "kernel": TransformedTargetRegressor(scaled(svm.SVR()), transformer=StandardScaler()),
        "tree": tree.DecisionTreeRegressor(max_depth=5, min_samples_leaf=5, random_state=0),
        "forest": ensemble.RandomForestRegressor(20, max_features=0.4, random_state=0),
        "extra trees": ensemble.ExtraTreesRegressor(20, max_features=0.7, random_state=0),
        "boosting": ensemble.HistGradientBoostingRegressor(max_iter=50, max_depth=3, random_state=0),
    }


def crowd(classify, count, n_columns):
    """Many quick models, as a search over settings leaves them: linear, kernels, trees and neighbours."""
    rng, models = np.random.default_rng(0), []
    for k in range(count):
        columns = rng.permutation(n_columns)[: rng.integers((n_columns + 1) // 2, n_columns + 1)]
        penalty, size = 10 ** rng.uniform(-2, 2), int(2 ** rng.uniform(2, 6))
        linear = linear_model.LogisticRegression(C=1 / penalty) if classify else linear_model.Ridge(penalty)
        one_tree = tree.DecisionTreeClassifier if classify else tree.DecisionTreeRegressor
        near = neighbors.KNeighborsClassifier if classify else neighbors.KNeighborsRegressor
        kernel = Nystroem(gamma=10 ** rng.uniform(-1, 0) / len(columns), n_components=40, random_state=k)
        steps = [
            [linear],
            [one_tree(min_samples_leaf=size, max_depth=10, random_state=k)],
            [kernel, linear],
            [one_tree(min_samples_leaf=size // 2, max_depth=14, splitter="random", random_state=k)],
            [near(size)] if count > 20 else [linear],  # Few machines are for tables too long for neighbours.
        ][k % 5]
        pick = FunctionTransformer(np.take, kw_args={"indices": columns, "axis": 1})
        models.append(make_pipeline(pick, StandardScaler(), *steps))
    return models


def predictions(models, X, y, X_test, classify):
    """Five-fold predictions for the rows of X, and those of the refitted models for X_test."""

    def predict(train, X_new):
        fitted = [clone(model).fit(X[train], y[train]) for model in models]
        if not classify:
            return np.column_stack([model.predict(X_new) for model in fitted])
        return np.stack([m.predict_proba(X_new) @ np.eye(y.max() + 1)[m.classes_] for m in fitted], axis=1)

    with warnings.catch_warnings(action="ignore"):  # Of rare classes and of slow convergence.
        F_test = predict(slice(None), X_test)
        F = np.empty((len(y), *F_test.shape[1:]))
        for train, test in (StratifiedKFold if classify else KFold)(5).split(X, y):
            F[test] = predict(train, X[test])
    return F, F_test


def _cached(label, make):
    """X, y and the out-of-fold F, then X_test, y_test and F_test. Classes are on the last axis of an F."""
    file = CACHE / f"{label}.npz"
    if not file.exists():
        classify, models, X, y, train, test = make()
        F, F_test = predictions(models, X[train], y[train], X[test], classify)
        CACHE.mkdir(exist_ok=True)
        partial = file.with_suffix(f".{os.getpid()}.npz")
        np.savez(partial, X=X[train], y=y[train], F=F, X_test=X[test], y_test=y[test], F_test=F_test)
        partial.replace(file)
    with np.load(file) as arrays:
        return SimpleNamespace(**arrays)


def split(name, k):
    """One of a table's splits, with the eight machines."""

    def make():
        X, y = read((REGRESSION | CLASSIFICATION)[name], classify, MOST_ROWS)
        rows = list((StratifiedKFold if classify else KFold)(SPLITS).split(X, y))[k]
        return classify, machines(classify).values(), X, y, *rows

    classify = name in CLASSIFICATION
    return _cached(f"{name}-{'classes' if classify else 'numbers'}-{k}", make)


def sized(name, n_rows, n_machines=None):
    """A split with at most `n_rows` to train on, and the eight machines or a `crowd` of another size."""

    def make():
        classify = name in CLASSIFICATION | LONG_CLASSIFICATION
        source = (REGRESSION | CLASSIFICATION | LONG_REGRESSION | LONG_CLASSIFICATION)[name]
        X, y = read(source, classify, n_rows + max(n_rows // 2, 2_000))
        count = min(n_rows, 2 * len(y) // 3)
        train, test = train_test_split(
            np.arange(len(y)), train_size=count, stratify=y if classify else None, random_state=0
        )
        models = crowd(classify, n_machines, X.shape[1]) if n_machines else machines(classify).values()
        return classify, models, X, y, train, test

    return _cached(f"{name}-{n_rows}-by-{n_machines}", make)


def splits(name):
    """Three splits, which between them test each row once."""
    return [split(name, k) for k in range(SPLITS)]
