"""Read a long table, which has a row for each model and case, and perhaps for each quantile or class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from cvxagg.cli.files.sheet import Column, Sheet
from cvxagg.cli.options import Reading
from cvxagg.cli.table.cases import in_time_order, numbered, per_case, refuse_repeats, row_of_each
from cvxagg.cli.table.columns import are_whole, kind_of
from cvxagg.inputs import listed

# Which levels to read: the point forecasts (None), some quantiles, or all, which are then classes.
Levels: TypeAlias = Sequence[float] | Literal["all"] | None

# What forecast hubs and forecasting packages call these columns.
MODELS = ("model", "model_id", "model_name", "forecaster")
VALUES = ("value", "predicted", "prediction", "forecast", "yhat", "y_pred", "pred", "probability")
_LEVELS = ("output_type_id", "quantile_level", "quantile")
_OUTPUT_TYPES = ("output_type", "type")


def widen(table: Sheet, reading: Reading, target: str | None, levels: Levels) -> Sheet:
    """A long table with a column for each model, or for each model and level. Any other table, as it is.

    Unless an option says that it is long, it is so if its columns have the usual names, its models share
    cases, and each case has one target.
    """
    model, level = _first_of(table, reading.model, MODELS), _first_of(table, reading.level, _LEVELS)
    stated = any(name and table.has(name) for name in (reading.model, reading.value, reading.level))
    value = _first_of(table, reading.value, [name for name in VALUES if name != (target or "").lower()])
    if model and level and not value:  # A hub's file of targets may call them "value" too.
        value = _first_of(table, None, VALUES)
    if stated and not value:
        value = _only_quantity(table, [model, level, _first_of(table, target)])
    if not value or not (model or level) or (not stated and not value.holds_numbers):
        return table
    long = _at_levels(table, level, model, levels) if level else table
    several = levels == "all" or len(levels or ()) > 1
    parts = [long.find(column.name) for column in (model, level if several else None) if column]
    stem = [] if model else [pl.repeat(value.name, len(long), eager=True)]  # The file is one model's.
    names = pl.select(pl.concat_str([*stem, *long.labels(parts)], separator="_")).to_series()
    series = numbered([names])
    truth = None if value is _first_of(table, target) else _first_of(long, target)
    rest = [c for c in long.columns if c.name not in [role.name for role in (model, level, value) if role]]
    keys = [long.find(name) for name in reading.ids if long.has(name)]
    keys = keys or [column for column in rest if column is not truth and _tells_cases(column, series)]
    cases = numbered([key.text for key in keys]) if keys else np.arange(len(long))
    shared = keys and (series.max() == 0 or cases.max() + 1 < len(long))
    if not shared or (truth and not per_case(truth, cases)):
        if not stated:
            return table
        fault = f"{target!r} differs between the rows of a case" if shared else "no two models share a case"
        raise ValueError(f"in {table.source}, {fault}: name the columns that tell cases apart with --id")
    refuse_repeats([*parts, *keys])
    kind = _first_of(long, None, _OUTPUT_TYPES)
    if level and kind and len(kinds := kind.text.unique().sort().to_list()) > 1:
        raise ValueError(f"{table.source} mixes {listed(kinds)}: choose one with --where {kind.name}=...")
    columns = [replace(one, is_key=c is not truth) for c in rest if (one := per_case(c, cases))]
    for rows in np.split(np.argsort(series, kind="stable"), np.cumsum(np.bincount(series))[:-1]):
        forecasts = long.find(value.name).take(row_of_each(cases.max() + 1, cases[rows], rows))
        columns.append(replace(forecasts, name=names[int(rows[0])]))
    note = f"{table.source} is a long table, read with a row for each {listed([c.name for c in keys], 12)}."
    return in_time_order(Sheet(table.source, columns, [note, *long.notes]))


def _first_of(sheet: Sheet, given: str | None, usual: Sequence[str] = ()) -> Column | None:
    return next((sheet.find(name) for name in ([given] if given else usual) if sheet.has(name)), None)


def _only_quantity(sheet: Sheet, taken: Sequence[Column | None]) -> Column:
    found = [c for c in sheet.columns if c not in taken and not kind_of(c) and not are_whole(c.values)]
    if len(found) != 1:
        raise ValueError(f"name the column of {sheet.source} that holds the forecasts with --value")
    return found[0]


def _at_levels(sheet: Sheet, level: Column, model: Column | None, levels: Levels) -> Sheet:
    """The rows at these levels. Point forecasts have no level, but medians serve if more models give them."""

    def models(rows: np.ndarray) -> set[str]:
        return set(model.text.filter(rows)) if model else {""} if rows.any() else set()

    points, notes = level.gaps.to_numpy(), []
    rows: Any = ~points if levels == "all" else np.isclose(level.values[:, None], levels or [0.5]).any(axis=1)
    if levels is None and len(models(points)) >= len(models(rows)):
        rows = points
    elif levels is None:
        notes.append(f"The forecasts of {sheet.source} are its medians.")
    if not rows.any():
        held = listed(level.text.drop_nulls().unique(maintain_order=True).to_list(), 12)
        raise ValueError(
            f"{sheet.source} has no rows for this --family: column {level.name!r} holds {held}. "
            "Quantiles take --family quantile:LEVEL, and classes --family multinomial"
        )
    if lacking := sorted(filter(None, models(np.ones_like(rows)) - models(rows))):
        notes.append(f"Left out, since they give nothing at this level: {listed(lacking)}.")
    return replace(sheet.take(pl.Series(rows).arg_true()), notes=notes)


def _tells_cases(column: Column, series: np.ndarray) -> bool:
    """Whether a column says which case a row is: it is no quantity, row number or trait of the model."""
    if not column.name or column.gaps.all() or (column.holds_numbers and not are_whole(column.values)):
        return False
    distinct, models = column.text.n_unique(), series.max() + 1
    if models == 1 or distinct == 1:
        return True
    return distinct < len(series) and numbered([column.text, pl.Series(series)]).max() + 1 > models
