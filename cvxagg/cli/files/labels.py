"""Read a target, and the labels of classes, however they were typed."""

from collections.abc import Sequence

import polars as pl

from cvxagg.cli.files.layout import name_key
from cvxagg.cli.files.sheet import TRUTHS, Column, Sheet
from cvxagg.inputs import Array, listed


def responses(sheet: Sheet, column: Column, positive: str | None = None) -> Array:
    """The target as numbers. Yes, true and the label `positive` are 1."""
    if positive is None and column.holds_numbers:
        return sheet.numbers([column]).to_series().to_numpy()
    labels = sheet.labels([column]).to_series().str.to_lowercase()
    distinct = labels.unique().sort().to_list()
    if positive is None and set(distinct) <= set(TRUTHS):
        return labels.replace_strict(TRUTHS).to_numpy()
    held = f"{sheet.source}, column {column.name!r} holds {listed(distinct)}"
    if len(distinct) > 2:
        raise ValueError(f"{held}, but a target needs numbers or two labels, or else --family multinomial")
    if positive is None or positive.lower() not in distinct:
        raise ValueError(f"{held}: name the one that counts as 1 with --positive")
    return (labels == positive.lower()).cast(pl.Float64).to_numpy()


def holds_labels(column: Column, classes: Sequence[str]) -> bool:
    """Whether most cells are among the `classes`. Probabilities can be 0 and 1 too, but not only that."""
    text = column.text.drop_nulls().str.to_lowercase()
    known = text.is_in([label.lower() for label in classes])
    return known.sum() > len(text) / 2 and not text.filter(~known).str.contains(r"^0?[.,]\d|e-\d").any()


def one_spelling(labels: pl.DataFrame, known: Sequence[str]) -> pl.DataFrame:
    """`labels`, with each spelled as the `known` label that it is a way of typing."""
    spelling = {_label_key(label): label for label in known}
    if twins := sorted(label for label in known if spelling[_label_key(label)] != label):
        pair = listed([twins[0], spelling[_label_key(twins[0])]])
        raise ValueError(
            f"the labels {pair} could be one, typed in two ways: spell them alike, or further apart"
        )
    typed = {label for column in labels for label in column.unique()}
    respelled = {label: spelling.get(_label_key(label), label) for label in typed}
    return pl.DataFrame(column.replace_strict(respelled) for column in labels)


def _label_key(label: str) -> str:
    return name_key(label).removesuffix(".")
