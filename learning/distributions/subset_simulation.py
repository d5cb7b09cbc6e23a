"""The mass of a normal distribution in a domain that hardly any of its draws reach, by subset simulation.

The domain starts swollen and shrinks to its true size in stages. Each stage loses some particles, and copies of the
rest are moved apart again by Markov steps. The mass is the product of the shares that survive.
"""

import math

import numpy as np
from scipy.special import logsumexp

from geodesica._typing import Array
from geodesica.learning.distributions.normal import Normal
from geodesica.learning.distributions.quadrature import REPLICATES
from geodesica.metrics import Chart

_SURVIVAL, _ACCEPTANCE = 0.5, 0.3
_MOST_STAGES = 2000
_GROUP_SIZE, _STEPS = 128, 12
_MEMORY = 0.85  # the weight of earlier stages in the moments that steps are fitted to


class Particles:
    """Standardised coordinates `z` that follow the normal distribution within the domain, and the `log_mass` there.

    They form groups that are resampled apart, whose spread gives the `error`. Each half of the groups takes its steps
    from the moments of the other half, since steps fitted to the particles that take them would bias the mass.
    """

    def __init__(self, chart: Chart, factor: Array) -> None:
        self.chart, self.factor, dim = chart, factor, chart.dim
        generator = np.random.default_rng(0)
        self.z = generator.normal(size=(REPLICATES, _GROUP_SIZE, dim))
        self.centres, self.spreads, self.stride = np.zeros((2, dim)), np.stack([np.eye(dim)] * 2), 0.5
        self.scale, growth = 1.0, 0.05
        while (alive := self._contains(self.z)).mean() < _SURVIVAL and self.scale > 1e-100:
            self.scale *= 0.7
        log_masses = np.zeros(REPLICATES)
        for _ in range(_MOST_STAGES):
            if not alive.any(axis=1).all():
                break
            log_masses += np.log(alive.mean(axis=1))
            for group, kept in zip(self.z, alive, strict=True):
                group[:] = group[np.resize(generator.permutation(np.flatnonzero(kept)), len(group))]
            self._mix(generator)
            if self.scale == 1:
                self.log_mass = float(logsumexp(log_masses) - math.log(REPLICATES))
                self.error = float(log_masses.std(ddof=1) / math.sqrt(REPLICATES))
                return
            start = self.scale
            while True:
                self.scale = min(start * math.exp(growth), 1.0)
                alive = self._contains(self.z)
                growth *= np.clip(math.log(_SURVIVAL) / math.log(np.clip(alive.mean(), 1e-3, 0.99)), 0.3, 2)
                if alive.mean() > _SURVIVAL / 2:
                    break
        raise ValueError(f"The covariance is far too large for {chart.metric!r}. Reduce it, or use another metric.")

    def sample(self, count: int, generator: np.random.Generator) -> Array:
        """Random particles, each moved on by a long chain of its own."""
        z = self.z.reshape(-1, self.chart.dim)[generator.integers(self.z[..., 0].size, size=count)]
        return self._walk(z, 0, 10 * _STEPS, generator)[0] if count else z

    def _contains(self, z: Array) -> Array:
        return self.chart.contains(z.reshape(-1, z.shape[-1]) @ (self.scale * self.factor.T)).reshape(z.shape[:-1])

    def _mix(self, generator: np.random.Generator) -> None:
        halves = self.z.reshape(2, -1, self.chart.dim)
        for half in (0, 1):
            other = halves[1 - half]
            self.centres[half] += (1 - _MEMORY) * (other.mean(axis=0) - self.centres[half])
            self.spreads[half] += (1 - _MEMORY) * (np.cov(other.T) - self.spreads[half])
            halves[half], accepted = self._walk(halves[half], half, _STEPS, generator)
            self.stride = min(self.stride * math.exp(accepted - _ACCEPTANCE), 1.0)

    def _walk(self, z: Array, half: int, steps: int, generator: np.random.Generator) -> tuple[Array, float]:
        """Crank–Nicolson steps, which keep a Gaussian like the particles', and the share of them accepted."""
        centre, root = self.centres[half], np.linalg.cholesky(self.spreads[half])
        z, white, accepted = z.copy(), Normal(root).standardise(z - centre), 0
        energy = 0.5 * (np.vecdot(z, z) - np.vecdot(white, white))
        for _ in range(steps):
            new_white = math.sqrt(1 - self.stride**2) * white + self.stride * generator.standard_normal(z.shape)
            new = centre + new_white @ root.T
            new_energy = 0.5 * (np.vecdot(new, new) - np.vecdot(new_white, new_white))
            moved = np.flatnonzero(new_energy - energy < generator.exponential(size=len(z)))
            moved = moved[self._contains(new[moved])] if len(moved) else moved
            z[moved], white[moved], energy[moved] = new[moved], new_white[moved], new_energy[moved]
            accepted += len(moved)
        return z, accepted / (steps * len(z))
