"""Run the benchmarks, or those named, and record their tables in benchmarks/results, and update the summary."""

import logging
import os
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

import bundles
import centres
import cohorts
import commands
import curve_families
import curved_spaces
import decoding
import estimators
import extremal_points
import filters
import first_runs
import fitting
import gradients
import hand_eye
import images
import inference
import information
import landmarks
import laws
import linear_model
import matrices
import matrix_spaces
import numerical
import optimisation
import other_estimators
import outliers
import own_metrics
import planar_graphs
import pose_graphs
import record
import regions
import rigid
import series
import spaces
import spd_metrics
import summary
import surfaces
import sweep_applications
import sweep_files
import sweep_geometry
import sweep_learning
import trajectories
import warps
import wrong_images
import wrong_poses


def machine() -> str:
    details = Path("/proc/cpuinfo")
    processor = re.findall(r"model name\s*: (.*)", details.read_text()) if details.exists() else []
    packages = ("numpy", "scipy", "numba", "pyriemann", "geomstats", "gtsam", "dipy", "simpleitk", "dask")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    name = processor[0] if processor else platform.machine()
    return f"{os.cpu_count()} cores of {name}; Python {platform.python_version()}, {versions}."


SECTIONS = {
    "machine": machine,
    "affine-invariant": matrices.affine_invariant,
    "other-operations": matrices.other_operations,
    "lenglet": matrices.lenglet_table,
    "first-mean": matrices.first_mean,
    "first-runs": first_runs.first_runs,
    "gaussians": matrices.gaussians,
    "rigid-maps": rigid.maps,
    "rotation-means": rigid.means,
    "spd-metrics": spd_metrics.table_of_metrics,
    "matrix-spaces": matrix_spaces.speed,
    "connectomes": matrix_spaces.connectomes,
    "spaces": spaces.table_of_spaces,
    "curved-spaces": curved_spaces.table_of_spaces,
    "groups": numerical.groups,
    "coordinates": numerical.coordinates,
    "laws": information.table_of_laws,
    "copies": own_metrics.copies,
    "three-methods": own_metrics.three_methods,
    "any-dimension": own_metrics.any_dimension,
    "gradient-matrices": gradients.matrices,
    "gradient-poses": gradients.poses,
    "training": gradients.training,
    "optimisation": optimisation.beside_pymanopt,
    "memory": matrices.memory,
    "medians": centres.medians,
    "global-means": centres.global_means,
    "coverage": inference.coverage,
    "false-alarms": inference.false_alarms,
    "outlier-levels": outliers.levels,
    "outlier-speed": outliers.beside_potato,
    "linear-model": linear_model.levels_and_power,
    "metric-choice": inference.metric_choice,
    "classification": estimators.classification,
    "signal-accuracy": decoding.evoked_accuracy,
    "transfer-accuracy": decoding.transfer_accuracy,
    "signal-covariances": decoding.covariances,
    "procrustes": decoding.procrustes,
    "signal-folds": decoding.cross_validation,
    "signal-online": decoding.online,
    "signal-connectomes": decoding.connectomes,
    "kmeans-given": estimators.clustering_from_given_centres,
    "kmeans-defaults": estimators.clustering_with_defaults,
    "other-estimators": other_estimators.beside_peers,
    "streams": other_estimators.streams,
    "principal-geodesics": other_estimators.principal_geodesics,
    "gaussian-classifier": laws.gaussian_classifier,
    "gaussian-mixture": laws.gaussian_mixture,
    "mixture-optima": laws.mixture_optima,
    "regression": estimators.regression,
    "tensor-fits": fitting.fits,
    "image-files": fitting.files,
    "filters-brain": filters.whole_brain,
    "filters-large": filters.ten_brains,
    "filters-pyriemann": filters.beside_pyriemann,
    "filters-phantoms": filters.phantoms,
    "tensor-maps": regions.maps,
    "segmentation": regions.segmentation,
    "bundle-repeats": bundles.repeats,
    "bundle-volumes": bundles.volumes,
    "field-groups": regions.groups,
    "field-false-alarms": regions.false_alarms,
    "landmark-fits": landmarks.fits,
    "landmark-calibration": landmarks.calibration,
    "closest-points": surfaces.closest_points,
    "lidar": surfaces.lidar,
    "ellipsoid-coverage": surfaces.ellipsoid_coverage,
    "height-field-coverage": surfaces.height_field_coverage,
    "bunny-coverage": surfaces.bunny_coverage,
    "matching": surfaces.matching,
    "scanner-noise": wrong_poses.scanner_noise,
    "wrong-poses": wrong_poses.confidently_wrong,
    "images": images.beside_simpleitk,
    "ultrasound": images.against_ultrasound,
    "image-covariance": images.calibration,
    "wrong-images": wrong_images.count,
    "series": series.beside_simpleitk,
    "extremal-speed": extremal_points.speed,
    "feature-copies": extremal_points.copies,
    "feature-coarse-copies": extremal_points.coarse_copies,
    "feature-phantoms": extremal_points.phantoms,
    "feature-pairs": extremal_points.real_pairs,
    "warp-heads": warps.heads,
    "known-warps": warps.known_warps,
    "warp-growth": warps.growth,
    "warp-study": warps.studies,
    "pose-graphs": pose_graphs.beside_gtsam,
    "pose-graph-growth": pose_graphs.growth,
    "pose-graph-failures": pose_graphs.failures,
    "pose-graph-raters": pose_graphs.raters,
    "planar-graphs": planar_graphs.beside_gtsam,
    "planar-graph-failures": planar_graphs.failures,
    "trajectories": trajectories.beside_evo,
    "trajectory-growth": trajectories.growth,
    "trajectory-intervals": trajectories.coverage,
    "hand-eye-accuracy": hand_eye.accuracy,
    "hand-eye-coverage": hand_eye.coverage,
    "hand-eye-robust": hand_eye.robust_coverage,
    "hand-eye-speed": hand_eye.speed,
    "curve-accuracy": curve_families.accuracy,
    "curve-pipeline": curve_families.pipeline,
    "curve-volume": curve_families.volume,
    "curve-compression": curve_families.long_sequences,
    "curve-files": curve_families.files,
    "cluster": cohorts.cluster,
    "chunk-overhead": cohorts.overhead,
    "cohort-images": cohorts.images,
    "sweep-matrices": sweep_geometry.matrices,
    "sweep-spaces": sweep_geometry.other_spaces,
    "sweep-models": sweep_learning.fitted_models,
    "sweep-fits": sweep_learning.fits_and_tests,
    "sweep-images": sweep_applications.images,
    "sweep-registrations": sweep_applications.registrations_and_curves,
    "sweep-files": sweep_files.files,
    "file-memory": sweep_files.file_memory,
    "commands": commands.commands,
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)  # geomstats reports through the root logger
    for name in sys.argv[1:] or SECTIONS:
        record.page_of(name)  # fails before the timing, if the table has no place
        result = SECTIONS[name]()
        print(result, end="\n\n", flush=True)
        record.write(name, result)
    summary.main()
