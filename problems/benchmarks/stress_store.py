"""Problems that once went wrong, kept as arrays so that they outlive the generator. Tests replay them."""

import json
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np

from problems.benchmarks.stress_problems import Problem
from problems.benchmarks.stress_sets import Curve, Set
from problems.benchmarks.stress_terms import Term

REGRESSIONS = Path(__file__).parents[2] / "tests" / "routes" / "regressions"
CLASSES = {kind.__name__: kind for kind in (Problem, Set, Curve, Term)}


def store(path, problem, may_give_up=False, **options):
    """Write an .npz file: the arrays, and a JSON outline with the names and the options of `solve`."""
    arrays = {}

    def encode(value):
        if is_dataclass(value):
            return {"class": type(value).__name__, **vars(value)}
        if not np.ndim(value):
            return value.item()
        arrays[name := str(len(arrays))] = value
        return {"array": name}

    outline = json.dumps([problem, may_give_up, options], default=encode)
    np.savez_compressed(path, outline=outline, **arrays)


def load(path):
    """The problem, whether giving up on it is acceptable, and the options of `solve`."""

    def decode(entry):
        if "array" in entry:
            return arrays[entry["array"]]
        return CLASSES[entry.pop("class")](**entry) if "class" in entry else entry

    with np.load(path) as arrays:
        return json.loads(str(arrays["outline"]), object_hook=decode)
