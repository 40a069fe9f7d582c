"""From files and options to the arguments of a fit. Every command that blends by a loss starts here."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cvxagg import ConvergenceError
from cvxagg.cli.choices import make_family, make_set, set_files
from cvxagg.cli.files.labels import one_spelling, responses
from cvxagg.cli.files.sheet import TRUTHS, Column, GapError, Sheet
from cvxagg.cli.options import Reading, Roles
from cvxagg.cli.table import suspects
from cvxagg.cli.table.columns import LeftOut, choose, describe
from cvxagg.cli.table.dictionary import Dictionary, by_label, sizes, sum_to_one
from cvxagg.cli.table.join import read_table
from cvxagg.cli.table.long import Levels
from cvxagg.geometry import ConvexSet
from cvxagg.inputs import Array
from cvxagg.losses import Bernoulli, Exponential, Hinge, Logistic, LogScore, Loss, Quantile
from cvxagg.losses.base import REAL, HasLink


@dataclass(frozen=True)
class Rows:
    """A table's rows as the library takes them. `extra` holds `sample_weight` and `offset`."""

    sheet: Sheet
    F: Any
    y: Array | None
    extra: dict[str, Any]
    trials: Array | None


@dataclass(frozen=True)
class Problem:
    """What the options ask for. `settings` are the library's keywords, and `notes` are for the user."""

    rows: Rows
    family: Loss
    constraint: ConvexSet
    settings: dict[str, Any]
    dictionary: Dictionary
    roles: Roles
    reading: Reading
    left_out: LeftOut = field(default_factory=dict)
    notes: Sequence[str] = ()
    whole: Sheet | None = None  # With the rows that have no target.

    def more_rows(self, files: Sequence[Path]) -> Rows:
        """Other files, read as the first ones were, without the rows that a fit would drop."""
        sheet = with_targets(read_sheet_for(files, self.roles, self.reading, self.family), self.roles)
        if self.roles.missing:
            gaps = np.array([column.gaps for column in self.dictionary.find(sheet)])
            dropped = gaps.any(axis=0) if self.roles.missing == "drop" else gaps.all(axis=0)
            sheet = sheet.take(pl.Series(np.flatnonzero(~dropped))) if not dropped.all() else sheet
        return read_rows(sheet, self.dictionary, self.dictionary.find(sheet), self.roles, self.family)


def levels_of(family: Loss) -> Levels:
    """What a loss needs of a long table: every class, its own quantiles, or the point forecasts."""
    if isinstance(family, Quantile):
        return np.atleast_1d(family.level).tolist()
    return "all" if family.vector else None


def read_sheet_for(files: Sequence[Path], roles: Roles, reading: Reading, family: Loss) -> Sheet:
    """The files as one table."""
    return read_table(files, [roles.target] if roles.target else [], reading, roles.target, levels_of(family))


def with_targets(sheet: Sheet, roles: Roles) -> Sheet:
    """If gaps are allowed, rows with no target are skipped."""
    if roles.missing and roles.target and (gaps := sheet.find(roles.target).gaps).any() and not gaps.all():
        note = f"{gaps.sum():,} of {len(gaps):,} rows have no {roles.target!r}, and are not used."
        return replace(sheet.take((~gaps).arg_true()), notes=[*sheet.notes, note])
    return sheet


def read_problem(
    files: Sequence[Path], roles: Roles, reading: Reading, others: Sequence[str | None] = (), **settings: Any
) -> Problem:
    """`others` are columns that the command uses. `settings` are the library's keywords, such as `scale`."""
    if roles.family:  # A list of levels needs no brackets, which a shell might take for a pattern.
        roles = replace(roles, family=re.sub(r"(?<=[:=])[\d.]+(, *[\d.]+)+$", r"[\g<0>]", roles.family))
    family = make_family(roles.family or "gaussian", None if roles.trials is None else np.ones(1))
    if (roles.target is None) != isinstance(family, LogScore):
        raise ValueError("name the column to predict with --target, unless the family is log_score")
    sheet = with_targets(whole := read_sheet_for(files, roles, reading, family), roles)
    target = None if roles.target is None else sheet.find(roles.target)
    if target and not roles.family and (roles.classes or _has_classes(target)):
        roles = replace(roles, family="multinomial")
        family = make_family("multinomial", None)
    others = (*others, roles.target, roles.weight, roles.offset, roles.trials, roles.groups)
    taken = [sheet.find(name) for name in others if name is not None]
    taken += sheet.find_all(roles.ignore)
    named = sheet.find_all(roles.columns, but=taken)
    labels: Sequence[str] = []
    y = None
    if target and family.vector:
        labels = _classes(sheet, target, roles.classes)
    elif target:
        y = responses(sheet, target, roles.positive)
        if isinstance(family, Quantile) and np.ndim(family.level):  # Each model has a column for each.
            labels = [f"{level:g}" for level in np.ravel(family.level)]
    columns, left_out = choose(sheet, named, taken, y)
    notes: list[str] = []
    if labels and not family.vector and not any(re.search(r"0\.\d", column.name) for column in columns):
        labels, notes = [], [f"No column is named like 'forest_{labels[0]}', so each level blends them all."]
    if target:
        suspects.refuse_totals(sheet, target, columns)
    if y is not None and not named and not labels:
        found, doubts = _screen(sheet, columns, y, family, roles, settings)
        notes += doubts
        left_out |= found
        columns = [column for column in columns if column.name not in found]
    dictionary = (
        by_label(columns, labels) if labels else Dictionary([c.name for c in columns], sizes=sizes(columns))
    )
    rows = read_rows(sheet, dictionary, [sheet.find(name) for name in dictionary.columns], roles, family)
    if family.vector and settings.get("scale") is None:
        settings["scale"] = _scale_of_classes(rows.F)
    if type(family) is Bernoulli and y is not None and np.any((y > 0) & (y < 1)):
        settings["responses"] = "means"
    settings["missing"] = roles.missing
    if set_files(roles.sets):  # A function may read any of the file's columns, as `data.rows`.
        settings["rows"] = {c.name: c.values if c.holds_numbers else c.text.to_numpy() for c in sheet.columns}
    return Problem(
        rows,
        make_family(roles.family or "gaussian", rows.trials),
        make_set(roles.sets),
        {name: value for name, value in settings.items() if value is not None},
        dictionary,
        roles,
        reading,
        left_out,
        [*sheet.notes, *describe(left_out), *notes],
        whole,
    )


def _has_classes(target: Column) -> bool:
    """Whether the target holds more than two words."""
    if target.holds_numbers:
        return False
    labels = set(target.text.filter(~target.gaps).str.to_lowercase().unique())
    return len(labels) > 2 and not labels <= set(TRUTHS)


def _classes(sheet: Sheet, target: Column, listed: Sequence[str]) -> list[str]:
    """The classes that the user lists, or else the target's labels, with numbers in their order."""
    if listed:
        return [label.strip() for text in listed for label in text.split(",")]
    labels = sheet.labels([target]).to_series().unique().sort().to_list()
    return sorted(labels, key=int) if all(map(str.isdecimal, labels)) else labels


def _scale_of_classes(F: dict[str, Array]) -> str | None:
    """Probabilities need no --scale. If they fall short of 1, the target may lack a class."""
    if any(np.any((P < 0) | (P > 1)) for P in F.values()):
        return None
    if short := [model for model, P in F.items() if not sum_to_one(P)]:
        raise ValueError(
            f"the probabilities of {short[0]!r} do not sum to 1: list all --classes, or pass --scale mean"
        )
    return "mean"


def read_rows(
    sheet: Sheet, dictionary: Dictionary, columns: Sequence[Column], roles: Roles, family: Loss
) -> Rows:
    y, target = None, None if roles.target is None else sheet.find(roles.target)
    if target and family.vector:
        labels = one_spelling(sheet.labels([target]), dictionary.labels).to_series()
        codes = labels.replace_strict({label: k for k, label in enumerate(dictionary.labels)}, default=None)
        if codes.has_nulls():
            row = codes.is_null().arg_true()[0]
            raise ValueError(
                f"{target.where(row)}: the models give no probability for the class {labels[row]!r}"
            )
        y = codes.to_numpy().astype(float)
    elif target:
        y = responses(sheet, target, roles.positive)
    F = dictionary.arrange(sheet.numbers(columns, gaps=roles.missing is not None))
    extra = {"sample_weight": sheet.vector(roles.weight), "offset": sheet.vector(roles.offset)}
    return Rows(sheet, F, y, extra, sheet.vector(roles.trials))


def _screen(
    sheet: Sheet, columns: Sequence[Column], y: Array, family: Any, roles: Roles, settings: dict[str, Any]
) -> tuple[LeftOut, list[str]]:
    """Judge the columns in the target's units, which for most families the inverse of the link gives."""
    trials, offset = sheet.vector(roles.trials), sheet.vector(roles.offset)
    shares = y if trials is None else y / np.maximum(trials, 1)
    linked = family.mean_range != REAL and isinstance(family, HasLink)

    def means(F: Array, rows: slice, scale: str | None = settings.get("scale")) -> Array:
        shift = 0 if offset is None else offset[rows, None]
        if not linked:
            return F + shift
        if scale is None:  # The library will decide. Here, take the reading with the closest column.
            readings = [means(F, rows, scale) for scale in ("mean", "link")]
            return min(
                readings,
                key=lambda M: np.nanmin(np.nansum((M.T - shares[rows]) ** 2, axis=1), initial=np.inf),
            )
        if scale == "mean":
            return F if offset is None else family.mean(family.link(F) + shift)
        return family.mean(F + shift)

    # An intercept with weights of any size can turn a feature into a prediction. A score has no units at all.
    any_size = "simplex" not in map(str.lower, roles.sets)
    free = (any_size and bool(settings.get("intercept"))) or isinstance(
        family, Logistic | Exponential | Hinge
    )
    return suspects.screen(sheet, columns, shares, means, free=free, bounds=not isinstance(family, Quantile))


@contextmanager
def in_options(takes_gaps: bool = True) -> Iterator[None]:
    """The library's advice names its keywords. Give it as options."""
    try:
        yield
    except ConvergenceError as error:
        cause = str(error).partition(". Try ")[0]
        raise ValueError(f"{cause}. Try a smaller --set, or columns of similar size") from None
    except GapError as error:
        advice = "pass --missing fill or --missing drop" if takes_gaps else "fit with --missing fill"
        raise ValueError(f"{error}. To allow gaps in the predictions, {advice}") from None
    except ValueError as error:
        message = re.sub(r'\b(scale|missing|responses|pool)="(\w+)"', r"--\1 \2", str(error))
        raise ValueError(re.sub(r"constraint=Ball\(.*", "--set ball:gamma=2,radius=10", message)) from None
