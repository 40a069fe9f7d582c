"""scikit-learn's own checks, with none expected to fail."""

import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import estimator_checks

import cvxagg as ca

REGRESSORS = [("ridge", Ridge()), ("tree", DecisionTreeRegressor(max_depth=3))]
ESTIMATORS = [
    ca.LikelihoodRegressor(ca.Ball()),
    ca.LikelihoodRegressor(family="poisson", cv=2),
    ca.LikelihoodClassifier(ca.Ball()),
    ca.StackRegressor(REGRESSORS),
    ca.StackRegressor(REGRESSORS, "poisson", ca.Ball(2, 1), cv=2),
    ca.StackClassifier(
        [("logit", LogisticRegression(solver="newton-cholesky", tol=1e-10)), ("bayes", GaussianNB())], cv=2
    ),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_estimator_checks(estimator):
    estimator_checks.check_estimator(estimator)
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize(
    "estimator", [ca.StackRegressor(), ca.StackClassifier(), ca.LikelihoodClassifier()], ids=repr
)
def test_the_defaults_take_weights_as_repeats(estimator):
    estimator_checks.check_sample_weight_equivalence_on_dense_data(type(estimator).__name__, estimator)
