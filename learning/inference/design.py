"""The columns of a linear model, checked, and the groups of its samples."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.learning._base.labels import as_labels, is_missing, label_codes

FEWEST = 3  # independent samples that can show a spread of their own
_COLLINEAR = 1e-7
_MOST_INFLATION = 100  # of an effect's variance without its two heaviest samples, beyond which it rests on them


class Design:
    """A linear model. Its arrays have a row for each sample.

    Attributes:
        nuisance: An orthonormal basis (N, p) of the intercept and the confounds.
        tested: One (N, q) of what the tested columns add to them.
        codes: The group of each sample, numbered from 0. Without groups, each sample is its own.
        slopes: Takes residuals (N, k) to the coefficients (q, k) of the tested columns, in their own units.
        categorical: Whether the tested columns only tell sets apart.
        scarce: The groups in a set of only `FEWEST`, beside a larger one.
        names: Those of the tested columns, for messages.
    """

    def __init__(
        self, count: int, tested: Any, confounds: Any = None, groups: ArrayLike | None = None, *, intercept: bool = True
    ) -> None:
        wanted = table_columns(tested, "tested", count)
        if not wanted:
            raise ValueError("tested has no column. Give the variable whose effect is in question.")
        given = [] if confounds is None else table_columns(confounds, "confounds", count)
        self.codes, self.names = group_codes(groups, count), [name for name, _ in wanted]
        self.n_groups, self._unit = int(self.codes.max()) + 1, "samples" if groups is None else "groups"
        if count < (needed := intercept + len(given) + len(wanted) + 2):
            raise ValueError(
                f"A model of {needed - 2} columns needs at least {needed} samples, but there are {count}. "
                "Add samples, or leave out confounds."
            )
        basis = np.full((count, int(intercept)), count**-0.5)
        for _, column in given:  # a redundant confound does no harm
            basis = np.column_stack([basis, *_new_direction(column, basis, intercept)])
        self.nuisance = basis
        for position, (name, column) in enumerate(wanted):
            if not (found := _new_direction(column, basis, intercept)):
                raise ValueError(_explain(name, column, given + wanted[:position]))
            basis = np.column_stack([basis, *found])
        self.tested = basis[:, self.nuisance.shape[1] :]
        values = np.column_stack([column - intercept * column[0] for _, column in wanted])
        self.categorical = all(len(np.unique(column)) <= 2 for column in values.T)
        firsts = values[np.unique(self.codes, return_index=True)[1]]
        first_set = firsts == firsts[0]
        sizes = np.where(first_set, first_set.sum(axis=0), (~first_set).sum(axis=0)).min(axis=1)
        self.scarce = np.flatnonzero((sizes <= FEWEST) & (2 * sizes < self.n_groups) & self.categorical)
        self.slopes = np.linalg.solve(self.tested.T @ values, self.tested.T)

    def residuals(self, coords: Array, present: Array | None = None) -> Array:
        """What the confounds leave of coordinates (..., N, k). It is zero where `present` (..., N) is false."""
        rest = coords - self.nuisance @ (self.nuisance.T @ coords)
        if present is not None and (gaps := ~present.all(axis=1)).any():
            rest[gaps] = weighted_fit(self.nuisance, coords[gaps], present[gaps])[0] * present[gaps][..., None]
        return rest

    def coefficients(self, residuals: Array, present: Array) -> Array:
        """Those (B, q, k) of the tested columns, for residuals (B, N, k) of the samples that are `present` (B, N)."""
        found = self.slopes @ residuals
        if (gaps := ~present.all(axis=1)).any():
            basis = np.column_stack([self.nuisance, self.tested])
            inverse = np.linalg.pinv(basis.T * present[gaps][:, None] @ basis, 1e-10, hermitian=True)
            found[gaps] = self.slopes @ basis @ inverse @ (basis.T @ residuals[gaps])
        return found

    def require_replicates(self) -> None:
        """Refuse an effect that rests on so few independent samples that their spread is unknown."""
        if self.n_groups <= FEWEST:
            raise ValueError(
                f"There are only {self.n_groups} independent {self._unit}, which are too few to tell. "
                f"A test needs at least {FEWEST + 1}."
            )
        model = np.column_stack([self.nuisance, self.tested])
        for name, slope in zip(self.names, self.slopes, strict=True):
            unit = slope / np.linalg.norm(slope)
            shares, contrast = np.bincount(self.codes, unit**2), unit @ model
            heaviest = np.argsort(-shares, kind="stable")[: FEWEST - 1]
            rest = model[~np.isin(self.codes, heaviest)]
            if contrast @ np.linalg.solve(rest.T @ rest + 1e-12 * np.eye(len(contrast)), contrast) > _MOST_INFLATION:
                rows = [str(np.argmax(self.codes == g)) for g in heaviest if shares[g] > shares.max() / 4]
                whose = "" if self._unit == "samples" else "the group of " if len(rows) == 1 else "the groups of "
                raise ValueError(
                    f"The effect of {name} rests on {whose}row{'s' * (len(rows) > 1)} {' and '.join(rows)}, too few "
                    f"to tell it from a wider spread. It needs at least {FEWEST} independent {self._unit} at each "
                    "level. Add some, merge rare levels, or check those rows for a wrong value."
                )


def weighted_fit(basis: Array, rows: Array, weights: Array) -> tuple[Array, Array]:
    """The residuals of rows (..., N, k) under weights (..., N), and the leverages."""
    weighted = basis.T * (weights / weights.max(axis=-1, keepdims=True))[..., None, :]
    solver = np.linalg.inv(weighted @ basis + 1e-14 * np.eye(basis.shape[1])) @ weighted
    return rows - basis @ (solver @ rows), np.einsum("np,...pn->...n", basis, solver)


def two_sets(first: int, second: int, groups: ArrayLike | None = None) -> Design:
    """The design that compares the first samples with the others."""
    codes = group_codes(groups, first + second)
    sizes = [len(np.unique(part)) for part in np.split(codes, [first])]
    if min(sizes) < FEWEST:
        raise ValueError(
            f"A test needs at least {FEWEST} independent {'samples' if groups is None else 'groups'} in each set, but "
            f"these have {sizes[0]} and {sizes[1]}: too few to tell a gap from a wider spread. Add some."
        )
    return Design(len(codes), np.arange(len(codes)) < first, groups=None if groups is None else codes)


def group_codes(groups: ArrayLike | None, count: int) -> Array:
    """The number of each sample's group, in the order of appearance, so that draws do not depend on the labels."""
    if groups is None:
        return np.arange(count)
    codes = label_codes(groups, count, "groups")
    return np.unique(codes, return_index=True)[1].argsort().argsort()[codes]


def table_columns(table: Any, role: str, count: int) -> list[tuple[str, Array]]:
    """The named columns of a DataFrame, a mapping, a structured array, a matrix or a vector."""
    fields = getattr(getattr(table, "dtype", None), "names", None)
    if isinstance(table, Mapping) or hasattr(table, "columns") or fields:
        named = [(f"column {str(key)!r} of {role}", table[key]) for key in fields or getattr(table, "columns", table)]
    else:
        array = table if isinstance(table, np.ndarray) else np.asarray(table, object)
        if array.ndim not in (1, 2) or len(array) != count:
            raise ValueError(f"{role} must have a row for each of the {count} samples, but has shape {array.shape}.")
        if array.ndim == 2:
            named = [(f"column {index} of {role}", column) for index, column in enumerate(array.T)]
        else:
            title = getattr(table, "name", None)
            named = [(role if title is None else f"column {str(title)!r} of {role}", array)]
    return [(name, _numbers(column, name, count)) for name, column in named]


def _numbers(column: Any, name: str, count: int) -> Array:
    cells = as_labels(column)
    if cells.shape != (count,):
        raise ValueError(
            f"{_capital(name)} must have a value for each of the {count} samples, not shape {cells.shape}."
        )
    if cells.dtype.kind in "mM":
        if cells.dtype.kind == "M":  # differences of months have no length in seconds
            cells = cells.astype(np.promote_types(cells.dtype, "M8[s]"))
        values = (cells - cells[np.isnat(cells).argmin()]) / np.timedelta64(1, "s")
    elif cells.dtype.kind in "biuf":
        values = cells.astype(float)
    else:
        values, rows = np.full(count, np.nan), np.flatnonzero(~is_missing(cells))
        first = cells[rows[0]] if len(rows) else None
        values[rows] = [_number(cell, first, name, row) for row, cell in zip(rows, cells[rows].tolist(), strict=True)]
    if (missing := ~np.isfinite(values)).any():
        raise ValueError(
            f"{_capital(name)} has no finite value in row {missing.argmax()}. Fill it in, or leave that sample out."
        )
    return values


def _number(cell: Any, first: Any, name: str, row: int) -> float:
    """Dates count in seconds from the `first`."""
    try:
        if isinstance(cell, datetime) and cell.tzinfo:  # within a zone, Python would subtract the clocks' readings
            cell = cell.astimezone(UTC)
        value = cell - first if isinstance(cell, date) else cell
        return value.total_seconds() if isinstance(value, timedelta) else float(value)
    except (TypeError, ValueError):
        if isinstance(cell, date):
            raise ValueError(
                f"{_capital(name)} holds {cell} in row {row}, but begins with {first}. "
                "Give dates of one kind, all with a time zone or all without."
            ) from None
        raise ValueError(
            f"{_capital(name)} holds {cell!r} in row {row}, which is no real number. "
            "Give a category as a column of 0 and 1 for each level but one."
        ) from None


def _capital(name: str) -> str:
    return name.replace("column", "Column", 1) if name.startswith("column") else name


def _new_direction(column: Array, basis: Array, centre: bool = True) -> list[Array]:
    """The unit vector that a column adds to an orthonormal basis, if any."""
    rest = column - centre * column[0]
    if abs(rest).max() <= 1e-14 * abs(column).max():
        return []
    rest /= abs(rest).max()
    length = np.linalg.norm(rest)
    for _ in range(2):
        rest -= basis @ (basis.T @ rest)
    return [rest / np.linalg.norm(rest)] if np.linalg.norm(rest) > _COLLINEAR * length else []


def _explain(name: str, column: Array, others: list[tuple[str, Array]]) -> str:
    """Why a tested column adds nothing."""
    constant = np.full((len(column), 1), len(column) ** -0.5)
    if not (own := _new_direction(column, constant)):
        return f"{_capital(name)} is the same in every row, so it has no effect to test. Test a column that varies."
    varying = [(title, found[0]) for title, other in others if (found := _new_direction(other, constant))]
    parts = abs(np.linalg.lstsq(np.column_stack([unit for _, unit in varying]), own[0])[0])
    causes = [title for (title, _), part in zip(varying, parts, strict=True) if part > 1e-6 * parts.max()]
    return (
        f"{_capital(name)} follows from {' and '.join(causes[:5])}{' and others' * (len(causes) > 5)}, so their "
        "effects cannot be told apart. Leave one of them out."
    )
