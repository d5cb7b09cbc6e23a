"""The steps of the `curves` command, and its report."""

import csv
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodesica._progress import report
from geodesica.cli.output import complain, table
from geodesica.curves import HeldOut, MeanCurve, asymmetry, compress, fit_families, fit_subjects
from geodesica.io.curves import Study
from geodesica.io.spellings import fold

Fits = dict[str, MeanCurve]

_SIDES = {"l": "r", "lh": "rh", "left": "right"}
_LEFT = re.compile(r"(?i)(?<![a-z])(left|lh|l)(?![a-z])")
_COLUMNS = ["curve", "x", "y", "z", "xx", "xy", "xz", "yy", "yz", "zz", "spread", "kept"]


def fit(study: Study, n_points: int, align: bool) -> Fits:
    """Within one subject its curves are the instances. Between several, the mean of each bundle is."""
    if len(study) == 1:
        fits = fit_families(next(iter(study.values())), n_points, align=align)
    else:
        subjects = []
        for done, (subject, families) in enumerate(study.items(), 1):
            bundles = fit_families(
                {(subject, name): found for name, found in families.items() if len(found) > 1}, n_points
            )
            means = {name: bundle.mean_ for (_, name), bundle in bundles.items()}
            subjects.append({name: found[0] for name, found in families.items()} | means)
            report("Reading subjects", done / len(study))
        fits = fit_subjects(subjects, n_points, align=align)
    if few := [repr(name) for name, family in fits.items() if len(family.matched_) < 3]:
        names = ", ".join(few[:5]) + (", …" if len(few) > 5 else "")
        complain("Note", f"Fewer than three instances of {names}: too few to estimate tensors from.")
    return fits


def mirror_pairs(given: list[str] | None, names: list[str]) -> list[tuple[str, str]]:
    """Those asked for, or else the names that differ by left and right."""
    known = {fold(name): name for name in names}
    if not given:
        twins = {name: _LEFT.sub(lambda side: _SIDES[side[0]], lower) for lower, name in known.items()}
        return [(name, known[twin]) for name, twin in twins.items() if twin != fold(name) and twin in known]
    pairs = []
    for text in given:
        first, _, second = map(fold, text.partition(":"))
        if first not in known or second not in known:
            raise ValueError(f"--pair {text} must be two names with a colon between, of: {', '.join(known.values())}.")
        pairs.append((known[first], known[second]))
    return pairs


def measure(
    fits: Fits, n_keep: int | None, pairs: list[tuple[str, str]], normal: ArrayLike, point: ArrayLike
) -> dict[str, Any]:
    tensors = [family.covariances_ for family in fits.values()]
    total = sum(map(len, tensors))
    n_keep = max(total // 5, 2 * len(fits)) if n_keep is None else n_keep
    if not 2 * len(fits) <= n_keep <= total:
        raise ValueError(f"--keep must be from {2 * len(fits)}, for the ends of each curve, to {total}.")
    compression = compress(tensors, n_keep)
    families = {
        name: {
            "n": len(family.matched_),
            "flipped": int(family.flipped_.sum()),
            "length": np.linalg.norm(np.diff(family.mean_, axis=0), axis=1).sum(),
            "mean": family.mean_,
            "covariances": family.covariances_,
            "spread": family.spread_,
            "kept": indices,
        }
        for (name, family), indices in zip(fits.items(), compression.indices, strict=True)
    }
    distances = [asymmetry(fits[first], fits[second], normal, point) for first, second in pairs]
    return {
        "families": families,
        "compression": {"n": total, "kept": n_keep, "error": compression.error, "max_error": compression.max_error},
        "asymmetry": [
            {"pair": names, "rms": _rms(d), "distances": d} for names, d in zip(pairs, distances, strict=True)
        ],
    }


def describe_held_out(fits: Fits, held_out: HeldOut | None) -> dict[str, Any]:
    if held_out is None:
        return {"held_out": None}
    each = dict(zip(fits, map(_rms, held_out.errors), strict=True))
    return {"held_out": {"error": held_out.error, "baseline": held_out.baseline, "families": each}}


def save_table(results: dict[str, Any], path: Path) -> None:
    rows, columns = np.triu_indices(3)
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for name, family in results["families"].items():
            text = f"'{name}" if name.lstrip().startswith(tuple("=+-@")) else name  # not a formula, to a spreadsheet
            numbers = np.column_stack([family["mean"], family["covariances"][:, rows, columns], family["spread"]])
            writer.writerows([text, *row, int(k in family["kept"])] for k, row in enumerate(numbers.tolist()))


def describe(results: dict[str, Any]) -> list[object]:
    lines: list[object] = []
    compression = results["compression"]
    if results["subjects"] > 1:
        state = "aligned rigidly" if results["aligned"] else "taken to be in one space (--align moves them there)"
        lines.append(f"{results['subjects']} subjects, {state}.")
    rows = [
        [name, f"{family['n']:,}", f"{family['flipped']:,}"]
        + [f"{value:.4g}" for value in (family["length"], _rms(family["spread"]), family["spread"].max())]
        for name, family in results["families"].items()
    ]
    lines.append(table(["family", "curves", "reversed", "length", "RMS spread", "most"], rows, labelled=True))
    lines.append(
        f"{compression['kept']:,} of {compression['n']:,} tensors rebuild all to an RMS distance of "
        f"{compression['error']:.3g} (at most {compression['max_error']:.3g})."
    )
    for entry in results["asymmetry"]:
        lines.append(f"Asymmetry of {' and '.join(entry['pair'])}: RMS distance {entry['rms']:.3g}.")
    if held_out := results.get("volume", {}).get("held_out"):
        lines.append(
            f"A curve left out is predicted to an RMS distance of {held_out['error']:.3g}, "
            f"against {held_out['baseline']:.3g} by the mean of the other tensors."
        )
    return lines


def _rms(values: ArrayLike) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
