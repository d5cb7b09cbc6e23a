"""Train a small SPD network on each subject's EEG, and print its accuracy beside that of spd_learn's SPDNet."""

from collections.abc import Callable

import numpy as np
import spd_learn.models
import torch
from pictures import data
from sklearn.model_selection import StratifiedKFold

from geodesica import nn
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant, LogEuclidean

CHANNELS, KEPT, EPOCHS = 16, 8, 100


def ours(*normalisation: torch.nn.Module) -> torch.nn.Module:
    features = nn.TangentSpace(LogEuclidean(SPD(KEPT)))
    return torch.nn.Sequential(
        nn.BiMap(CHANNELS, KEPT), *normalisation, nn.ReEig(), features, torch.nn.Linear(SPD(KEPT).dim, 2)
    )


MODELS: dict[str, Callable[[], torch.nn.Module]] = {
    "spd_learn": lambda: spd_learn.models.SPDNet("cov", subspacedim=KEPT, n_chans=CHANNELS, n_outputs=2),
    "geodesica": ours,
    "geodesica with BatchNorm": lambda: ours(nn.BatchNorm(AffineInvariant(SPD(KEPT)))),
}


def accuracy(model: torch.nn.Module, covs: torch.Tensor, labels: torch.Tensor, train: list, test: list) -> float:
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(EPOCHS):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(covs[train]), labels[train]).backward()
        optimiser.step()
    return (model.eval()(covs[test]).argmax(1) == labels[test]).double().mean().item()


if __name__ == "__main__":
    eeg = dict(np.load(data("eeg_motor_imagery.npz")))
    covs, labels = torch.tensor(eeg["covs"]), torch.tensor(np.unique(eeg["labels"], return_inverse=True)[1])
    subjects = [np.flatnonzero(eeg["subject"] == subject) for subject in np.unique(eeg["subject"])]
    splitter = StratifiedKFold(5, shuffle=True, random_state=0)
    folds = [(rows[a], rows[b]) for rows in subjects for a, b in splitter.split(rows, labels[rows])]
    for name, build in MODELS.items():
        torch.manual_seed(0)
        scores = 100 * np.array([accuracy(build().to(covs), covs, labels, *fold) for fold in folds])
        print(f"{name}: {scores.mean():.1f}% ± {scores.std(ddof=1) / len(scores) ** 0.5:.1f}")
