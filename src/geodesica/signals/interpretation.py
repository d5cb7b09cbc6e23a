"""What a fitted linear model has found, in the channels."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from geodesica._formulas.matrices import unpack
from geodesica._kernels.runtime.threads import spans
from geodesica._typing import Array
from geodesica.learning import TangentSpace
from geodesica.learning._base.checks import check_fitted
from geodesica.manifolds import SPD
from geodesica.signals.base import EpochTransformer

_ENTRIES = 2**21  # of the probes that are held at once


def patterns(pipeline: Any, X: Any = None, *, return_effects: bool = False, **metadata: Any) -> Any:
    """Compute the spatial patterns of a linear model in the tangent space: where its sources show in the channels.

    The model's weights are spatial filters, which must also cancel noise, and so say little about where a source lies.
    So the features are regressed on the model's output (the Haufe transform), and that change of the covariance is
    split into sources. A pattern is the covariance of the channels with a source of unit variance, in their own units.

    Args:
        pipeline: A fitted pipeline, or a search over one, with a `TangentSpace` on `SPD`. The steps after it must be
            linear together, such as `StandardScaler`, `PCA` and `LogisticRegression` or `Ridge`.
        X: The training input. None takes the up to 128 samples that the `TangentSpace` keeps, which is noisier.
        return_effects: Whether to give also how each source's log power goes with the model's output, as a share of the
            strongest.
        **metadata: Passed to the steps' `transform`, such as `domains`.

    Returns:
        An array (n_patterns, n_channels), strongest first, with a first axis for the outputs if there are several, as
            for three classes. A filter bank's patterns run through the channels of each band in turn. With
            `return_effects`, the pair of that and the effects (n_patterns,).

    References:
        Haufe, Meinecke, Görgen, Dähne, Haynes, Blankertz and Bießmann (2014). On the interpretation of weight vectors
        of linear models in multivariate neuroimaging. NeuroImage 87.

    Examples:
        >>> import numpy as np
        >>> from sklearn.linear_model import LogisticRegression
        >>> from sklearn.pipeline import make_pipeline
        >>> from geodesica.learning import TangentSpace
        >>> from geodesica.signals import Covariances, patterns
        >>> epochs, labels = np.random.default_rng(0).normal(size=(40, 4, 100)), np.arange(40) % 2
        >>> epochs[labels == 1, 2] *= 2  # the classes differ in the power of channel 2
        >>> model = make_pipeline(Covariances(), TangentSpace("affine-invariant"), LogisticRegression())
        >>> int(patterns(model.fit(epochs, labels), epochs)[0].argmax())
        2
    """
    steps = _steps(getattr(pipeline, "best_estimator_", pipeline))
    place = next((k for k, step in enumerate(steps[:-1]) if isinstance(step, TangentSpace)), None)
    if place is None:
        raise ValueError("patterns needs a pipeline in which a TangentSpace is followed by a linear model.")
    check_fitted(steps[place], "chart_")
    chart, tail = steps[place].chart_, steps[place + 1 :]
    if not isinstance(chart.manifold, SPD):
        raise ValueError(f"patterns needs a metric on SPD, not on {chart.manifold!r}. Use 'affine-invariant'.")
    factor = np.linalg.cholesky(chart.base_point)
    probes = np.random.default_rng(0).normal(size=(2, chart.dim))
    probes = chart.from_tangent(factor @ unpack(probes / np.sqrt(chart.dim)) @ factor.T)
    zero, first, second, both = _outputs(tail, np.stack([0 * probes[0], *probes, probes.sum(axis=0)]))
    if not abs(both + zero - first - second).max() < 1e-6 * abs(np.stack([first, second]) - zero).max():
        raise ValueError(
            "The steps after the TangentSpace are not linear, or have learnt nothing, so they have no patterns. "
            "Use a model such as LogisticRegression."
        )
    if X is None:
        runs = spans(chart.dim, _ENTRIES // chart.dim)
        axes = (np.eye(run.stop - run.start, chart.dim, run.start) for run in runs)
        changes = np.concatenate([_outputs(tail, some) - zero for some in axes]).T
        if len(kept := steps[place].kept_samples()) > 2:
            features = chart.to_coords(kept)
            changes = _pooled(features, _outputs(tail, features), changes)
    else:
        features = Pipeline([(str(k), step) for k, step in enumerate(steps[: place + 1])]).transform(X, **metadata)
        changes = _outputs(tail, features).T @ (features - features.mean(axis=0))
    white = np.linalg.solve(factor, np.linalg.solve(factor, chart.to_tangent(changes)).mT)
    effects, sources = np.linalg.eigh(white)
    order = np.argsort(-abs(effects), axis=1)
    effects, sources = np.take_along_axis(effects, order, 1), np.take_along_axis(sources.mT, order[..., None], 1)
    found, scales = sources @ factor.T, np.sqrt(chart.base_point.diagonal())
    found *= np.copysign(1, np.take_along_axis(found, abs(found / scales).argmax(axis=2, keepdims=True), 2))
    for step in steps[:place]:
        found = step.channel_patterns(found) if isinstance(step, EpochTransformer) else found
    effects /= abs(effects[:, :1])
    found, effects = (found[0], effects[0]) if len(found) == 1 else (found, effects)
    return (found, effects) if return_effects else found


def _pooled(features: Array, outputs: Array, weights: Array) -> Array:
    """The regression of a few samples' features on each output, shrunk towards the weights by its own noise.

    The weights are what the regression would be if the features were white. The rule is James and Stein's.
    """
    features, outputs = features - features.mean(axis=0), (outputs - outputs.mean(axis=0)).T
    outputs /= np.linalg.norm(outputs, axis=1, keepdims=True) + 1e-300
    slopes = outputs @ features
    noise = (np.square(features).sum() - np.vecdot(slopes, slopes)) / (len(features) - 2)
    along = weights * (np.vecdot(slopes, weights) / np.vecdot(weights, weights))[:, None]
    gaps = np.square(slopes - along).sum(axis=1)
    return along + np.maximum(1 - noise / (gaps + 1e-300), 0)[:, None] * (slopes - along)


def _steps(model: Any) -> list[Any]:
    if isinstance(model, Pipeline):
        return [step for _, part in model.steps for step in _steps(part)]
    return [] if model is None or isinstance(model, str) else [model]


def _outputs(steps: list[Any], features: Array) -> Array:
    """Shape (n_samples, n_outputs)."""
    for step in steps[:-1]:
        features = step.transform(features)
    method = next((name for name in ("decision_function", "predict") if hasattr(steps[-1], name)), "transform")
    outputs = np.asarray(getattr(steps[-1], method)(features)).reshape(len(features), -1)
    return outputs if outputs.dtype.kind == "f" else np.zeros(outputs.shape)
