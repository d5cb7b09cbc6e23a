"""From epochs to decisions, beside pyRiemann and nilearn."""

import warnings
from functools import partial
from itertools import permutations

import numpy as np
import signal_tasks as tasks
from pyriemann import classification, estimation, transfer
from signal_tasks import METRIC
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from timing import race, table

from geodesica import signals
from geodesica.learning import MinimumDistanceClassifier, Recentre, TangentSpace

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
SESSIONS = "subject1_session1", "subject1_session2", "subject1_session3", "subject2_session1"


def evoked_accuracy() -> str:
    """Five shuffled folds."""
    rows = []
    for session in SESSIONS:
        for name, models in ("ERP", tasks.erp_models()), ("xDAWN", tasks.erp_models(xdawn=True)):
            scores = [cross_val_score(model, *tasks.p300(session), cv=FOLDS, scoring="roc_auc") for model in models]
            title = f"P300, subject {session[7]}, day {session[-1]}, {name}: AUC"
            rows.append([title, *(f"{score.mean():.3f}" for score in scores)])
    for bands in tasks.BANDS, [(19, 21), (29, 31)]:
        bank = make_pipeline(signals.FilterBankCovariances(bands, tasks.SFREQ), MinimumDistanceClassifier(METRIC))
        blocks = make_pipeline(estimation.BlockCovariances(5, "oas"), classification.MDM())
        scores = [cross_val_score(model, *tasks.ssvep(used), cv=FOLDS) for model, used in ((bank, []), (blocks, bands))]
        title = f"SSVEP, two bands {bands[0][1] - bands[0][0]} Hz wide"
        rows.append([f"{title}, filter bank", *(f"{score.mean():.1%}" for score in scores)])
        scores = [cross_val_score(model, *tasks.ssvep(bands), cv=FOLDS) for model in tasks.nearest_mean_models()]
        rows.append([f"{title}, filtered and stacked", *(f"{score.mean():.1%}" for score in scores)])
    return table(["task", "geodesica", "pyRiemann"], rows)


def _nearest(X: np.ndarray, y: np.ndarray, new: np.ndarray, truth: np.ndarray) -> float:
    return MinimumDistanceClassifier(METRIC).fit(X, y).score(new, truth)


def _held_out(X: np.ndarray, y: np.ndarray, domains: np.ndarray) -> np.ndarray:
    theirs, scores = transfer.TLCenter("").fit_transform(X, transfer.encode_domains(X, y, domains)[1]), []
    for name in np.unique(domains):
        test, model = domains == name, Recentre(METRIC)
        moved = model.fit_transform(X[~test], domains=domains[~test])
        pairs = (X[~test], X[test]), (moved, model.transform(X[test], name)), (theirs[~test], theirs[test])
        scores.append([_nearest(old, y[~test], new, y[test]) for old, new in pairs])
    return np.mean(scores, axis=0)


def _calibrated(X: np.ndarray, y: np.ndarray, domains: np.ndarray, count: int, seed: int | None) -> np.ndarray:
    """Over all pairs of domains. The calibration trials are the first of each class, or drawn by the seed."""
    scores, order = [], np.arange(len(X)) if seed is None else np.random.default_rng(seed).permutation(len(X))
    for source, target in permutations(np.unique(domains), 2):
        own = order[domains[order] == target]
        few = np.concatenate([own[y[own] == label][:count] for label in np.unique(y)])
        train, test = np.append(np.flatnonzero(domains == source), few), np.setdiff1d(own, few)
        scores.append([_nearest(X[train], y[train], X[test], y[test])])
        for align in tasks.our_procrustes, tasks.their_procrustes:
            moved, transform = align(X[train], y[train], domains[train], target)
            scores[-1].append(_nearest(moved, y[train], transform(X[test]), y[test]))
    return np.mean(scores, axis=0)


def transfer_accuracy() -> str:
    """Of the nearest mean."""
    emg, eeg = tasks.matrices("emg_gestures.npz", "recording"), tasks.matrices("eeg_motor_imagery.npz", "subject")
    with warnings.catch_warnings(action="ignore"):  # pyRiemann's rotation may not converge
        rows = {
            "EMG, one recording held out, recentred": _held_out(*emg),
            "Motor imagery, one subject held out, recentred": _held_out(*eeg),
            "Motor imagery, 6 pairs, the first 20 trials a class, Procrustes": _calibrated(*eeg, 20, None),
            "EMG, 12 pairs, 20 random windows a class, Procrustes": _calibrated(*emg, 20, 0),
        }
    cells = [[name, *(f"{score:.1%}" for score in scores)] for name, scores in rows.items()]
    return table(["task", "no transfer", "geodesica", "pyRiemann"], cells)


def _simulated(count: int, channels: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Mixed sources whose powers vary from epoch to epoch. One is stronger in the second class."""
    rng, y = np.random.default_rng(0), np.arange(count) % 2
    sources = rng.normal(size=(count, channels, length)) * rng.lognormal(sigma=0.2, size=(count, channels, 1))
    sources[y == 1, 0] *= 1.5
    return rng.normal(size=(channels, channels)) @ sources, y


def covariances() -> str:
    """`fit_transform`."""
    rows = []
    for shape in (1, 8, 256), (1000, 4, 232), (300, 22, 500), (3000, 22, 500), (200, 64, 512), (50, 306, 1000):
        X, cells = _simulated(*shape)[0], []
        for name in "oas", "lwf", "scm":
            calls = (partial(kind(name).fit_transform, X) for kind in (signals.Covariances, estimation.Covariances))
            cells.append("{} ({})".format(*race(*calls)))
        rows.append([" × ".join(f"{size:,}" for size in shape), *cells])
    return table(["epochs × channels × time", "OAS", "Ledoit–Wolf", "unshrunk"], rows)


def procrustes() -> str:
    """Two domains, with 20 samples a class of the target."""
    eeg, emg = tasks.matrices("eeg_motor_imagery.npz", "subject"), tasks.matrices("emg_gestures.npz", "recording")
    X, y = _simulated(400, 32, 256)
    wide = signals.Covariances().transform(X), y, np.repeat(["a", "b"], 200)
    rows = []
    for name, (X, y, domains) in {"Motor imagery": eeg, "EMG": emg, "Simulated": wide}.items():
        source, target = np.unique(domains)[:2]
        few = [np.flatnonzero((domains == target) & (y == label))[:20] for label in np.unique(y)]
        train = np.concatenate([np.flatnonzero(domains == source), *few])
        calls = (
            partial(f, X[train], y[train], domains[train], target)
            for f in (tasks.our_procrustes, tasks.their_procrustes)
        )
        with warnings.catch_warnings(action="ignore"):
            rows.append([f"{name}: {len(train)} of SPD({X.shape[1]}), {len(few)} classes", *race(*calls)])
    return table(["samples", "ProcrustesAlignment", "pyRiemann"], rows)


def _decoders() -> list[tuple[str, tuple, tuple]]:
    return [
        ("P300, ERP, tangent logistic", tasks.erp_models(), tasks.p300(SESSIONS[0])),
        ("SSVEP, nearest mean", tasks.nearest_mean_models(), tasks.ssvep(tasks.BANDS)),
        ("Simulated, nearest mean", tasks.nearest_mean_models(), _simulated(288, 22, 500)),
        ("Simulated, tangent logistic", tasks.tangent_models(), _simulated(288, 22, 500)),
        ("Simulated, nearest mean", tasks.nearest_mean_models(), _simulated(200, 64, 512)),
    ]


def cross_validation() -> str:
    """`cross_val_score` of a pipeline, in five folds."""
    rows = [
        [name, " × ".join(f"{size:,}" for size in X.shape), *race(*(partial(cross_val_score, m, X, y) for m in models))]
        for name, models, (X, y) in _decoders()
    ]
    return table(["model", "epochs", "geodesica", "pyRiemann"], rows)


def _step_by_step(steps: list, X: np.ndarray) -> np.ndarray:
    for step in steps[:-1]:
        X = step.transform(X)
    return steps[-1].predict(X)


def online() -> str:
    """One epoch to its label."""
    rows = []
    for name, models, (X, y) in _decoders():
        whole = race(*(partial(model.fit(X, y).predict, X[:1]) for model in models))
        steps = race(*(partial(_step_by_step, list(model), X[:1]) for model in models))
        rows.append([name, f"{X.shape[1]} × {X.shape[2]}", "{} ({})".format(*whole), "{} ({})".format(*steps)])
    return table(["model", "epoch", "`Pipeline.predict`", "step by step"], rows)


def connectomes() -> str:
    """From series to tangent features."""
    from nilearn.connectome import ConnectivityMeasure

    rows, cohort = [], tasks.fmri()
    for count, regions in (20, 39), (200, 39), (200, 116):
        series = [one[:, :regions] for one in cohort[:count]]
        model = make_pipeline(signals.Covariances(), TangentSpace(METRIC))
        theirs = partial(ConnectivityMeasure(kind="tangent", vectorize=True).fit_transform, series)
        with warnings.catch_warnings(action="ignore"):
            cells = race(partial(model.fit_transform, [one.T for one in series]), theirs)
        rows.append([f"{count} children, {regions} regions", *cells])
    return table(["cohort", "geodesica", "nilearn"], rows)
