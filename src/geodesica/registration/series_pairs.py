"""Which scans of a series belong together, and their poses."""

import itertools
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from geodesica._kernels.registration.similarity import look_up
from geodesica._kernels.runtime.threads import parallel_map
from geodesica._progress import listening, report
from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.imaging.interpolation import interpolate
from geodesica.manifolds import SE3
from geodesica.registration.graph.result import MultipleRegistration
from geodesica.registration.images import register_images
from geodesica.registration.motions import motion_metric, shift_origins
from geodesica.registration.multiple import register_multiple
from geodesica.registration.pyramid import Pyramid
from geodesica.registration.result import Registration
from geodesica.registration.similarity import Similarity

_ACROSS = 60  # spacings across the object, at which detail is compared
_SAMPLES, _PROBED = 24_000, 5  # of which every fifth tells the likeness
_FEWEST_PROBES = 20
_ALIASING = 0.01  # of a spacing: how far sampling alone can move all of a scan's edges, which leaves no misfit
_LEAST_LIKENESS = 0.45  # one head gives 0.75 or more, and two heads about 0.3
_LEAST_SHARE = 0.8  # of the usual likeness between a scan and its best partner

Pair = tuple[int, int]


class _Match(NamedTuple):
    registration: Registration
    """From the second scan to the first."""
    likeness: float
    """The mean cosine between the two scans' gradients, where the first is bright."""


class _Detail:
    """A scan without its slow trends.

    A bias brightens one side of the outline, which would pull a fit of whole images that way. And two subjects' heads
    agree in outline, and close their loops, but differ in detail.
    """

    def __init__(self, image: Pyramid, spacing: float, generator: np.random.Generator) -> None:
        self.level, guide = (image.level((size,), "detail", finest=True) for size in (spacing, 2 * spacing))
        self.samples = self.level.samples(*guide.draw(guide.cells[1], _SAMPLES, generator))
        self.origin, self.spacing = image.origin, spacing
        points = self.samples[0][::_PROBED]
        self.probes = points[interpolate(image.field, points + self.origin) > image.mean]
        self.directions = self._directions(self.probes, np.eye(4))

    def match(self, target: "_Detail", start: Array) -> _Match | None:
        """At the maximum nearest to `start`, a transform from this scan to the target."""
        similarity = Similarity(self.level, target.samples, "mi", self.spacing, self.level.volume)
        peak = similarity.peak(shift_origins(SE3().inverse(start), target.origin, self.origin), hasty=True)
        if peak is None or len(target.probes) < _FEWEST_PROBES:
            return None
        aliasing = (_ALIASING * self.spacing) ** 2 * np.linalg.inv(motion_metric(target.probes))
        peak = peak._replace(covariance=peak.covariance + aliasing)
        cosines = np.vecdot(self._directions(target.probes, peak.pose), target.directions)
        shared = self.level.covers(target.probes, peak.pose)
        return _Match(peak.between(self.origin, target.origin), float(cosines @ shared / max(shared.sum(), 1)))

    def _directions(self, points: Array, pose: Array) -> Array:
        """Unit gradients at points of another frame, along its axes."""
        steps = 0.7 * self.spacing * np.stack([np.eye(3), -np.eye(3)])
        around = (points[:, None, None] + steps).reshape(-1, 3)
        ahead, behind = (
            look_up(self.level.intensity, self.level.to_voxels @ pose, around).reshape(-1, 2, 3).swapaxes(0, 1)
        )
        return (ahead - behind) / (np.linalg.norm(ahead - behind, axis=1, keepdims=True) + 1e-12)


class SeriesPairs:
    """`left_out` gathers the scans that cannot be used, with the reasons."""

    def __init__(self, scans: list[Field], generator: np.random.Generator) -> None:
        self._scans, self._seed = scans, int(generator.integers(2**62))
        self._matches: dict[Pair, _Match | None] = {}
        self.left_out: dict[int, str] = {}
        pyramids = {}
        for index, scan in enumerate(scans):
            try:
                pyramids[index] = Pyramid(scan, "it")
            except ValueError as error:
                self.left_out[index] = str(error)
        self._require_two()
        spacing = np.median([max(image.voxel, image.volume ** (1 / 3) / _ACROSS) for image in pyramids.values()])
        self._details = {index: _Detail(pyramids.pop(index), float(spacing), generator) for index in list(pyramids)}

    def solve(self) -> tuple[list[int], MultipleRegistration]:
        """The scans that are kept, and their poses. When some are left out, new pairs close the gaps."""
        while True:
            kept = self._require_two()
            self._register(kept)
            matches = self._alike(kept)
            groups = _chained(len(self._scans), matches)[0][kept]
            if np.ptp(groups):
                self._keep_largest(kept, groups)
                continue
            fits = [match.registration for match in matches.values()]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*could not be placed")
                solved = register_multiple(
                    np.searchsorted(kept, list(matches)),
                    [fit.transform for fit in fits],
                    [fit.covariance for fit in fits],
                )
            if solved.placed.all():
                return kept, solved
            for place in np.flatnonzero(~solved.placed):
                self.left_out[kept[place]] = "its registrations with the other scans contradict one another."

    def _require_two(self) -> list[int]:
        kept = [index for index in range(len(self._scans)) if index not in self.left_out]
        if len(kept) < 2:
            reasons = " ".join(f"Scan {index}: {reason}" for index, reason in sorted(self.left_out.items())[:3])
            raise ValueError(f"No two scans show the same anatomy in the same contrast. {reasons}")
        return kept

    def _register(self, kept: list[int]) -> None:
        """Only pairs that earlier ones do not yet connect need a search."""
        rounds = [[pair for pair in pairs if pair not in self._matches] for pairs in _rings(kept)]
        done, total = itertools.count(1), sum(map(len, rounds))

        def match(task: tuple[Pair, Array | None]) -> _Match | None:
            (first, second), start = task
            start = self._search(first, second) if start is None else start
            found = None if start is None else self._details[second].match(self._details[first], start)
            report("Registering pairs", next(done) / total)  # only the caller's thread is heard
            return found

        for pairs in rounds:
            groups, poses = _chained(len(self._scans), self._alike(kept))
            starts = [SE3().inverse(poses[i]) @ poses[j] if groups[i] == groups[j] else None for i, j in pairs]
            self._matches.update(zip(pairs, parallel_map(match, list(zip(pairs, starts, strict=True))), strict=True))

    def _search(self, first: int, second: int) -> Array | None:
        source, target = self._scans[second], self._scans[first]
        init = None if _holds_middle(source, target) or _holds_middle(target, source) else "centres"
        with suppress(ValueError), listening(lambda task, share: None):
            seed = np.random.default_rng([self._seed, first, second])
            return register_images(source, target, init=init, random_state=seed).transform
        return None

    def _alike(self, kept: list[int]) -> dict[Pair, _Match]:
        matches = {pair: match for pair, match in self._matches.items() if match and set(pair) <= set(kept)}
        best = np.zeros(len(self._scans))
        for pair, match in matches.items():
            np.maximum.at(best, list(pair), match.likeness)
        least = max(_LEAST_LIKENESS, _LEAST_SHARE * float(np.median(best[kept])))
        return {pair: match for pair, match in matches.items() if match.likeness >= least}

    def _keep_largest(self, kept: list[int], groups: Array) -> None:
        """Of equal groups, the earliest stays."""
        sizes = np.bincount(groups)[groups]
        members = set(np.compress((groups == groups[sizes.argmax()]) & (sizes > 1), kept).tolist())
        for index in set(kept) - members:
            tried = [
                match.likeness
                for pair, match in self._matches.items()
                if match and index in pair and (not members or members & set(pair))
            ]
            self.left_out[index] = (
                f"its edges agree with the others' by only {max(tried):.2f} out of 1. It may be spoilt, mirrored, or "
                "of another subject or contrast."
                if tried
                else "it could not be registered with the others."
            )


def _holds_middle(scan: Field, other: Field) -> bool:
    """If neither holds the other's, the worlds of the two visits are taken to be unrelated."""
    place = scan.to_voxel(other.to_world(np.divide(other.shape, 2)))
    return bool(((place > 0) & (place < scan.shape)).all())


def _rings(scans: list[int]) -> list[list[Pair]]:
    """Each with its neighbours, with theirs, and with far ones that keep errors from adding up along the series."""
    count, rings = len(scans), [list(itertools.pairwise(scans))]
    for step in 1, 2, max(round(count**0.5), 3):
        ends = [(scans[place], scans[(place + step) % count]) for place in range(count) if step % count]
        rings.append(sorted({(min(pair), max(pair)) for pair in ends}.difference(*rings)))
    return rings


def _chained(count: int, matches: dict[Pair, _Match]) -> tuple[Array, Array]:
    """The groups that matches connect, and poses within each, by way of the most alike."""
    groups, poses = np.arange(count), np.tile(np.eye(4), (count, 1, 1))
    for (i, j), match in sorted(matches.items(), key=lambda item: -item[1].likeness):
        if groups[i] != groups[j]:
            joining = groups == groups[j]
            poses[joining] = poses[i] @ match.registration.transform @ np.linalg.inv(poses[j]) @ poses[joining]
            groups[joining] = groups[i]
    return groups, poses
