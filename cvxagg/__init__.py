"""Combine predictors: likelihood aggregation over any convex set, and MixCobra.

The public names are listed in `__init__.pyi`, where type checkers read them too. Each loads on first use, so
that a fit never waits for scikit-learn or matplotlib, and ``cvxagg --help`` never waits for cvxpy.
"""

import lazy_loader

from cvxagg import old_homes  # noqa: F401

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
