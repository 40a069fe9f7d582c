"""What a machine's `fit` needs beside X and y: sample weights, rows to stop early on, numbered labels."""

import copy
from inspect import signature
from typing import Any

from sklearn import config_context
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

WEIGHT = "sample_weight"


def parts(model: Any) -> list[Any]:
    """The model and every estimator inside it, those that a search will try included."""
    if isinstance(model, list | tuple | dict):
        return [
            part for item in (model.values() if isinstance(model, dict) else model) for part in parts(item)
        ]
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "get_params")):
        return []
    return [model, *parts(model.get_params(deep=False))]


def last_step(model: Any) -> tuple[str, Any]:
    """The estimator that ends a pipeline, or else the model, and the prefix of its arguments in `fit`."""
    if not isinstance(model, Pipeline):
        return "", model
    prefix, last = last_step(model.steps[-1][1])
    return f"{model.steps[-1][0]}__{prefix}", last


def is_wrapper(model: Any) -> bool:
    """Whether the model hands arguments of `fit` on to predictors inside it, as a grid search does."""
    last = last_step(model)[1]
    return any(hasattr(part, "predict") for part in parts(last)[1:]) and any(
        argument.kind is argument.VAR_KEYWORD for argument in signature(last.fit).parameters.values()
    )


def weight_arguments(model: Any) -> list[str]:
    """The names under which `model.fit` takes weights. If a pipeline's last step does, so do all that can."""
    if is_wrapper(model):
        predictors = [part for part in parts(model) if hasattr(part, "predict")]
        return [WEIGHT] * any(has_fit_parameter(part, WEIGHT) for part in predictors)
    if not isinstance(model, Pipeline):
        return [WEIGHT] * has_fit_parameter(model, WEIGHT)
    if not weight_arguments(model.steps[-1][1]):
        return []
    return [f"{name}__{key}" for name, step in model.steps for key in weight_arguments(step)]


def request_weights(model: Any) -> None:
    """Have metadata routing bring weights to every part of `model` that takes them, and to its scorers."""
    with config_context(enable_metadata_routing=True):
        for part in parts(model):
            for method in ("fit", "score"):
                request = getattr(part, f"set_{method}_request", None)
                if request and WEIGHT in signature(request).parameters:
                    request(sample_weight=True)
            if scoring := part.get_params(deep=False).get("scoring") if is_wrapper(part) else None:
                part.scoring = _weighted(scoring)


def _weighted(scoring: Any) -> Any:
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: _weighted(each) for name, each in scoring.items()}
    scorer = copy.deepcopy(check_scoring(scoring=scoring))
    return scorer.set_score_request(sample_weight=True) if hasattr(scorer, "set_score_request") else scorer


def stops_early(model: Any) -> bool:
    """Whether the model is set to stop on an `eval_set`, as XGBoost, LightGBM and CatBoost can be."""
    last = last_step(model)[1]
    return has_fit_parameter(last, "eval_set") and any(
        value for name, value in last.get_params().items() if name.startswith("early_stopping_round")
    )


def validation_arguments(model: Any, X: Any, y: Any, weight: Any) -> dict[str, Any]:
    """The arguments that give such a model, which is no pipeline, these rows to stop on."""
    arguments = {"eval_set": [(X, y)], "verbose": False}
    if weight is not None:
        arguments |= {"sample_weight_eval_set": [weight], "eval_sample_weight": [weight]}
    return {name: value for name, value in arguments.items() if has_fit_parameter(model, name)}


def needs_numbered_labels(model: Any) -> bool:
    """XGBoost takes only the labels 0, 1, 2 and so on. Other models may name labels, as in `class_weight`."""
    return any(kind.__module__.startswith("xgboost") for part in parts(model) for kind in type(part).__mro__)
