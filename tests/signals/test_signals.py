import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import needs
from scipy.signal import butter, sosfiltfilt
from sklearn import covariance
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from geodesica.learning import MinimumDistanceClassifier, TangentSpace
from geodesica.manifolds import SPD, Correlation
from geodesica.metrics import AffineInvariant
from geodesica.metrics.names import resolve_metric
from geodesica.signals import (
    Correlations,
    Covariances,
    CrossSpectra,
    ERPCovariances,
    FilterBankCovariances,
    XdawnCovariances,
    patterns,
)

DEFAULTS = [
    Covariances(),
    Covariances("lwf"),
    Covariances("tyler"),
    Correlations(),
    ERPCovariances(),
    XdawnCovariances(2),
    FilterBankCovariances([(8, 12), (20, 30)], 100),
    CrossSpectra((8, 30), 100),
]
Y = np.arange(12) % 2


def mixed(rng, shape=(12, 6, 90)):
    return rng.normal(size=(shape[1], shape[1])) @ rng.normal(size=shape)


def distances(matrices):
    return resolve_metric("affine-invariant", matrices).dist(matrices[1:], matrices[0])


def with_values(X, place, value):
    X = X.copy()
    X[place] = value
    return X


FAULTS = {
    "average reference": lambda X: X - X.mean(axis=1, keepdims=True),
    "dead channel": lambda X: with_values(X, np.s_[:, 2], 0.1),
    "channel that drops out": lambda X: with_values(X, np.s_[3:5, 2], 0.0),
    "flat channel, filtered": lambda X: with_values(X, np.s_[:, 2], X[:, 2] * 1e-7 ** np.arange(12)[:, None]),
    "flat epoch": lambda X: with_values(X, 4, 7.0),
    "bridged channels": lambda X: with_values(X, np.s_[:, 2], X[:, 3]),
    "few time points": lambda X: X[..., :4],
    "narrow band": lambda X: np.fft.irfft(np.fft.rfft(X) * (np.arange(46) == 9)).astype(np.float32).astype(float),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("transformer", DEFAULTS, ids=repr)
def test_defaults_are_usable_in_any_units(transformer, fault, rng):
    X, units = FAULTS[fault](mixed(rng)), np.array([1e-13, 1e-11, 1e-5, 1e-6, 1, 1e3])[:, None]
    plain, scaled = (clone(transformer).fit_transform(epochs, Y) for epochs in (X, units * X))
    assert_allclose(distances(scaled), distances(plain), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(2, 1, 9), (3, 5, 4), (3, 7, 61), (2, 10, 1100), (2, 90, 50), (300, 4, 230)])
def test_estimators_are_those_of_scikit_learn_on_standardised_channels(shape, rng):
    X = mixed(rng, shape) + 1e4
    for name, function in ("oas", covariance.oas), ("lwf", covariance.ledoit_wolf):
        found = Covariances(name).fit_transform(X)
        for k in 0, -1:
            sizes = X[k].std(axis=1)
            assert_allclose(found[k] / np.outer(sizes, sizes), function(X[k].T / sizes)[0], atol=1e-8)
    assert_allclose(Covariances("scm").transform(X)[-1], np.cov(X[-1], bias=True), atol=1e-9)


def test_tyler_ignores_spikes(rng):
    mixing = rng.normal(size=(4, 4))
    X = mixing @ rng.normal(size=(1, 4, 2000)) + 50
    X[..., ::50] += 300 * rng.normal(size=(4, 40))
    robust, plain = (Covariances(name).transform(X)[0] for name in ("tyler", "scm"))
    metric = AffineInvariant(SPD(4))
    assert metric.dist(robust, mixing @ mixing.T) < 0.4 < 10 < metric.dist(plain, mixing @ mixing.T)


def test_a_dead_channel_changes_no_distance_and_an_epoch_needs_no_others(rng):
    X = mixed(rng)
    model = Covariances().fit(with_values(X, np.s_[:, 0], 3.0))
    assert_allclose(distances(model.transform(X)), distances(Covariances().transform(X[:, 1:])))
    model, lost = pickle.loads(pickle.dumps(Covariances().fit(X))), with_values(X, np.s_[5, 1], 0)
    assert_array_equal(model.transform(lost[5:6])[0], model.transform(lost)[5])
    whole = model.transform(X)
    assert distances(np.stack([whole[5], model.transform(lost)[5]])) < distances(whole).min()


def test_unequal_epochs_and_partial_correlations(rng):
    chain = rng.normal(size=(3, 4000)).cumsum(axis=0)  # the first and the last meet only through the second
    found = Correlations("scm").transform([chain, chain[:, :100]])
    assert Correlation(3).belongs(found).all()
    assert_allclose(found, [np.corrcoef(chain), np.corrcoef(chain[:, :100])])
    assert_allclose(Correlations(partial=True).transform([chain])[0, 0], [1, 0.5, 0], atol=0.04)
    with pytest.raises(ValueError, match=r"series\.T"):
        Correlations().fit([chain.T, chain.T[:100]])


@pytest.mark.parametrize("length", [400, 4000])  # by sines and cosines, and by the FFT
def test_bands_hold_the_power_and_phase_of_their_waves(length):
    t = np.arange(length) / 200
    waves = np.array(
        [2 * np.cos(2 * np.pi * 10.3 * t), np.cos(2 * np.pi * 10.3 * t - 0.7) + 3 * np.sin(50 * np.pi * t)]
    )
    X = (waves + 1000 + 20 * t / t[-1] + 30 * np.sin(2 * np.pi * 60.2 * t))[None]  # an offset, a drift and mains
    bank = FilterBankCovariances([(7, 14), (21, 29)], 200, "scm").transform(X)[0]
    expected = np.diag([2, 0.5, 0, 4.5])
    expected[0, 1] = expected[1, 0] = np.cos(0.7)
    assert_allclose(bank, expected, atol=0.06)
    spectrum = CrossSpectra((7, 14), 200, "scm").transform(X)[0]
    assert_allclose(spectrum.real, bank[:2, :2])
    assert_allclose(np.angle(spectrum[0, 1]), 0.7, atol=0.03)


def test_a_band_of_noise_is_as_after_a_filter(rng):
    X = mixed(rng, (1, 3, 6000))
    filtered = sosfiltfilt(butter(12, (8, 30), "bandpass", fs=100, output="sos"), X)
    both = np.concatenate(
        [FilterBankCovariances([(8, 30)], 100, "scm").transform(X), Covariances("scm").transform(filtered)]
    )
    assert distances(both) < 0.1


@pytest.mark.parametrize("transformer", [ERPCovariances(), XdawnCovariances(1, classes=[1])], ids=repr)
def test_evoked_responses_are_told_by_their_sign(transformer, rng):
    y, source = np.arange(80) % 2, np.array([1, 0.5, -1, 0])
    X = mixed(rng, (80, 4, 60)) + (2 * y - 1)[:, None, None] * np.outer(source, np.sin(np.arange(60) / 3))
    model = make_pipeline(clone(transformer), TangentSpace("affine-invariant"), LogisticRegression())
    assert model.fit(X[:40], y[:40]).score(X[40:], y[40:]) > 0.9
    assert patterns(model).shape[1] == 4
    assert len(model[:-1].get_feature_names_out()) == model[-1].n_features_in_
    if isinstance(transformer, XdawnCovariances):
        assert abs(np.corrcoef(model[0].patterns_[0], source)[0, 1]) > 0.95


@pytest.mark.parametrize("transformer", DEFAULTS, ids=repr)
def test_nan_is_named(transformer, rng):
    X = mixed(rng)
    fitted = clone(transformer).fit(X, Y)
    for value in np.nan, np.inf:
        bad = with_values(X, (7, 2, 30), value)
        for call in fitted.transform, lambda X: clone(fitted).fit(X, Y), lambda X: clone(fitted).fit_transform(X, Y):
            with pytest.raises(ValueError, match=r"Sample 7 of X .*channel 2, time point 30"):
                call(bad)


def test_bad_input(rng):
    X = mixed(rng)
    for call, message in [
        (lambda: Covariances().fit(X[0]), r"X\[None\]"),
        (lambda: Covariances().fit([]), "must have shape"),
        (lambda: Covariances().fit(0 * X), "Every channel"),
        (lambda: Covariances().fit(1j * X), "real numbers"),
        (lambda: Covariances().fit(1e200 * X), "overflow"),
        (lambda: Covariances().fit_transform(np.tile(with_values(X, (3, 0, 5), np.inf), (1, 15, 1))), "Sample 3"),
        (lambda: Covariances("mcd").fit(X), "'tyler'"),
        (lambda: Covariances().fit(X).transform(X[:, 1:]), "has 5 channels"),
        (lambda: Covariances().fit(np.ma.masked_array(X, X[3, 0, 0] == X)), "Sample 3"),
        (lambda: ERPCovariances().fit(X), "labels y"),
        (lambda: ERPCovariances().transform(X), "not fitted"),
        (lambda: ERPCovariances(classes=[5]).fit(X, Y), "among the labels"),
        (lambda: ERPCovariances().fit(X, Y).transform(X[..., 1:]), "89 time points"),
        (lambda: CrossSpectra((8, 60), 100).fit(X), "half of sfreq"),
        (lambda: FilterBankCovariances((8, 12), 100).fit(X), "list of pairs"),
        (lambda: FilterBankCovariances([(8, 12)]).fit(X), "sfreq is missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def check_epochs(make, rng):
    """`make(series, names, kinds, bads)` gives epochs at 100 Hz."""
    X, names, kinds = mixed(rng), ["C3", "Cz", "C4", "Pz", "Oz", "STI"], 5 * ["eeg"] + ["stim"]
    model = FilterBankCovariances([(8, 30)]).fit(make(X, names, kinds, ["Cz"]))
    plain = FilterBankCovariances([(8, 30)], 100).fit(used := X[:, [0, 2, 3, 4]])
    assert model.channels_ == ["C3", "C4", "Pz", "Oz"]
    later = make(X[:, ::-1], names[::-1], kinds[::-1], ["Pz"])
    assert_allclose(model.transform(later), plain.transform(with_values(used, np.s_[:, 2], 0)))
    assert_allclose(model.transform([make(x[None], names, kinds, []) for x in X]), plain.transform(used))
    with pytest.raises(ValueError, match="lacks the channel 'C3'"):
        model.transform(make(X[:, 1:], names[1:], kinds[1:], []))
    with pytest.raises(ValueError, match="sampled at 100 Hz"):
        CrossSpectra((8, 30), 250).fit(later)
    return later


def test_what_looks_like_epochs(rng):
    def make(series, names, kinds, bads):
        methods = {"get_data": lambda: series, "get_channel_types": lambda: kinds}
        return SimpleNamespace(ch_names=names, info={"bads": bads, "sfreq": 100}, **methods)

    check_epochs(make, rng)


@needs("mne")
def test_mne_epochs(rng):
    import mne

    def make(series, names, kinds, bads):
        info = mne.create_info(names, 100, kinds)
        info["bads"] = bads
        return mne.EpochsArray(series, info, verbose=False)

    epochs, model = check_epochs(make, rng), make_pipeline(Covariances(), MinimumDistanceClassifier("affine-invariant"))
    assert_array_equal(*(cross_val_score(model, X, Y, cv=2) for X in (epochs, epochs.get_data("data"))))


def alignment(a, b):
    return abs(a @ b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("metric", ["affine-invariant", "log-euclidean"])
def test_patterns_are_the_mixing_of_the_source_that_matters(metric, rng):
    mixing, y = np.eye(5) + 0.5 * rng.normal(size=(5, 5)), np.arange(200) % 2
    sources = rng.normal(size=(200, 5, 200))
    sources[y == 1, 0] *= 0.6
    X = mixing @ sources
    model = make_pipeline(Covariances(), TangentSpace(metric), StandardScaler(), LogisticRegression(C=0.01)).fit(X, y)
    for found, effects in patterns(model, return_effects=True), patterns(model, X, return_effects=True):
        assert alignment(found[0], mixing[:, 0]) > 0.97
        assert effects[0] == -1
    assert patterns(model.fit(X, np.arange(200) % 3)).shape == (3, 5, 5)
    with pytest.raises(ValueError, match="not linear"):
        patterns(make_pipeline(*model[:2], KNeighborsRegressor()).fit(X, y))
    with pytest.raises(ValueError, match="TangentSpace"):
        patterns(model[2:])


def test_patterns_leave_out_a_source_that_only_cancels_noise(rng):
    mixing, (wanted, arousal) = rng.normal(size=(4, 4)), rng.normal(scale=0.5, size=(2, 400))
    powers = np.exp(np.column_stack([wanted + arousal, arousal, np.zeros((400, 2))]))
    matrices = (mixing * powers[:, None]) @ mixing.T
    model = make_pipeline(TangentSpace("affine-invariant"), Ridge(1e-3)).fit(matrices, wanted)
    found, effects = patterns(model, matrices, return_effects=True)
    assert alignment(found[0], mixing[:, 0]) > 1 - 1e-9
    assert abs(effects[1]) < 0.15
    assert abs(patterns(model, return_effects=True)[1][1]) < 0.3  # the weights on the two are equal and opposite


def test_features_are_named_by_their_channels(rng):
    X = rng.normal(size=(20, 3, 400))
    X[0, 2] += X[0, 1]
    for step, metric in [
        (Covariances(), "affine-invariant"),
        (Covariances(), "log-cholesky"),
        (Correlations(), "off-log"),
        (CrossSpectra((5, 45), 100), "affine-invariant"),
    ]:
        model = make_pipeline(step, TangentSpace(metric))
        features, names = model.fit_transform(X), model.get_feature_names_out(["C3", "Cz", "C4"])
        assert names[abs(features[0]).argmax()] == "Cz:C4"
    assert names[-1] == "Cz:C4 (imaginary)"
    model = make_pipeline(Covariances(), TangentSpace("bures-wasserstein")).fit(X)
    assert model.get_feature_names_out(["C3", "Cz", "C4"])[0] == "tangentspace0"
