"""Every family and loss, on well-behaved data of 500 rows."""

import cvxagg as ca
from cvxagg.study import Problem, classifiers, densities, synthetic

PROBLEMS = [
    Problem("gaussian-simplex", synthetic("gaussian"), 101, 0.537937594696),
    Problem("bernoulli-simplex", synthetic("bernoulli"), 102, 0.63737417166),
    Problem("binomial-simplex", synthetic(ca.Binomial(12)), 103, 0.568910533783),
    Problem("poisson-simplex", synthetic("poisson"), 104, 0.508452504855),
    Problem("gamma-simplex", synthetic(ca.Gamma(shape=4)), 105, 0.116586281259),
    Problem("negative-binomial-simplex", synthetic(ca.NegativeBinomial(3)), 106, 0.530303695075),
    Problem("inverse-gaussian-simplex", synthetic(ca.InverseGaussian(shape=4)), 107, 0.127570489249),
    Problem("gamma-log-link-simplex", synthetic("gamma_log_link"), 108, 0.25431999425),
    Problem(
        "negative-binomial-log-link-simplex", synthetic(ca.NegativeBinomialLogLink(3)), 109, 0.461928603134
    ),
    Problem("logistic-l1", synthetic("logistic", ca.Ball(1, 0.8)), 110, 0.616320724049),
    Problem("exponential-l1", synthetic("exponential", ca.Ball(1, 0.4)), 111, 0.922134071621),
    Problem("hinge-l1", synthetic("hinge", ca.Ball(1, 0.8)), 112, 0.752989898197),
    Problem("multinomial-simplex", classifiers(n=500, classes=3), 113, 0.706893356337),
    Problem("log-score-simplex", densities(), 114, 2.21611702408),
    Problem("quantile-simplex", synthetic(ca.Quantile(0.9)), 115, 0.45367762474),
    Problem("absolute-l1", synthetic("absolute", ca.Ball(1, 0.8)), 116, 1.1877219034),
    Problem("huber-simplex", synthetic(ca.Huber(1.0)), 117, 0.720112267586),
    Problem("tweedie-simplex", synthetic(ca.Tweedie(1.5)), 118, 0.60065125905),
]
