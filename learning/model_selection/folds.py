"""Cross-validation folds, and the standard error of a score that is averaged over them."""

import math
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Seed
from geodesica.learning._base.labels import label_codes
from geodesica.learning.inference.serial import lag_products, slow_terms
from geodesica.manifolds.arrays import positive_integer


class Folds:
    """Shuffled folds that keep groups whole and classes in proportion. Iterate for training and test indices."""

    def __init__(self, count: int, y: ArrayLike | None, groups: ArrayLike | None, cv: int, random_state: Seed) -> None:
        # Importing these takes a tenth of the time to a program's first mean.
        from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

        self.labels = None if y is None else label_codes(y, count, "y")
        self._groups = np.arange(count) if groups is None else label_codes(groups, count, "groups")
        self.n_groups = int(self._groups.max(initial=-1)) + 1
        if count < 4 or self.n_groups < 2:
            raise ValueError(
                f"Cross-validation needs at least 4 samples in 2 groups, but there are {count} in {self.n_groups}."
            )
        n_splits = min(positive_integer(cv, "cv", 2), self.n_groups)
        kind = KFold if groups is None else GroupKFold
        if self.labels is not None:
            sizes = np.bincount(self.labels)
            if len(sizes) < 2 or sizes.max() < n_splits:
                raise ValueError(
                    f"The labels must name at least two classes, one with {n_splits} samples or more, but they name "
                    f"{len(sizes)} for {count} samples. Give the samples' classes, or fewer folds."
                )
            if len(np.unique(self.labels * self.n_groups + self._groups)) == len(sizes):
                raise ValueError(
                    "Each class lies within one group, so holding it out leaves nothing to learn it from. "
                    "Give groups that split the classes, such as runs."
                )
            kind = StratifiedKFold if groups is None else StratifiedGroupKFold
        splitter = kind(n_splits, shuffle=True, random_state=int(np.random.default_rng(random_state).integers(2**31)))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")  # it is still scored, and fairly
            splits = list(splitter.split(self._groups, self.labels, None if groups is None else self._groups))
        self._splits = [(train, test) for train, test in splits if len(test)]

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        return iter(self._splits)

    def standard_error(self, values: Array) -> float:
        """Of the mean of one value per sample, where only different groups are independent."""
        sums = np.bincount(self._groups, values - values.mean())
        return math.sqrt(sums @ sums * self.n_groups / (self.n_groups - 1)) / len(values)


def serial_groups(points: Array, fewest: int) -> Array | None:
    """Stretches of successive samples that are long enough to count as independent, or None if all samples do."""
    from scipy.stats import rankdata

    count = len(points)
    entries = np.real(points).reshape(count, -1)
    # A few entries show it, and their ranks do so however heavy the tails.
    entries = entries[:, np.ptp(entries, axis=0) > 0]
    if not entries.size:
        return None
    ranks = rankdata(entries[:, :: math.ceil(entries.shape[1] / min(max(count // 10, 1), 64))], axis=0)
    terms = slow_terms(lag_products(ranks - ranks.mean(axis=0)), count, fewest)
    return None if terms is None else np.arange(count) * terms // count


def serial_groups_by_class(points: Array, codes: Array, fewest: int) -> Array | None:
    """`serial_groups` within each class, since samples that are sorted by class are alike for that reason alone.

    The classes' stretches are held out side by side. Otherwise a drift would be learnt as the class that stayed.
    """
    members = [np.flatnonzero(codes == code) for code in np.unique(codes)]
    found = [serial_groups(points[rows], fewest) for rows in members if len(rows) >= 2 * fewest]
    if not (counts := [int(stretches[-1]) + 1 for stretches in found if stretches is not None]):
        return None
    groups, count = np.empty(len(points), int), min(counts)
    for rows in members:
        groups[rows] = np.arange(len(rows)) * count // len(rows)
    return groups
