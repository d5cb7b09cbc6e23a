"""Draw the pictures of the guides to registration."""

import sys
from itertools import combinations

import numpy as np
from dipy.data import get_fnames
from matplotlib.figure import Figure
from pictures import ROOT, data, save, save_command

from geodesica.imaging import Field
from geodesica.io import read_image, read_poses
from geodesica.manifolds import SE3
from geodesica.plot import extremal_figure, hand_eye_figure, overlay_figure, pose_graph_figure, series_figure
from geodesica.registration import (
    calibrate_hand_eye,
    compare_trajectories,
    extremal_points,
    register_images,
    register_multiple,
    register_series,
)


def overlay() -> Figure:
    source = read_image(get_fnames(name="aniso_vox"))
    target = Field(np.sqrt(source.values), SE3().group_exp([-0.2, -0.2, 0.1, 30, -20, 25]) @ source.affine)
    return overlay_figure(source, target, register_images(source, target).transform)


def pose_graph() -> Figure:
    group, rng = SE3(), np.random.default_rng(0)
    truth = group.group_exp(rng.normal(0, [0.3] * 3 + [20] * 3, (12, 6)))
    pairs = np.array(list(combinations(range(12), 2)))
    noise = rng.normal(0, [0.002] * 3 + [0.1] * 3, (len(pairs), 6))
    noise[rng.random(len(pairs)) < 0.3] *= 50
    transforms = group.inverse(truth[pairs[:, 0]]) @ truth[pairs[:, 1]] @ group.group_exp(noise)
    return pose_graph_figure(register_multiple(pairs, transforms))


def scans_over_time() -> Figure:
    sys.path.append(str(ROOT / "benchmarks"))
    from series import simulate

    volumes = read_image(data("prisma_ortho.nii.gz"))
    scans = simulate(Field(volumes.values[..., 0], volumes.affine), 24, contrast=2).scans
    return series_figure(scans, register_series(scans))


if __name__ == "__main__":
    save(overlay(), "overlay.png")
    save(scans_over_time(), "series.png")
    save(extremal_figure(extremal_points(read_image(data("axial_1mm.nii.gz")))), "extremal-points.jpg")
    save(pose_graph(), "pose-graph.png")
    save_command("planar-graph.png", "register", "multiple", data("intel.g2o"))
    estimate, reference = data("fr2_desk_ORB_kf_mono.txt"), data("fr2_desk_groundtruth.txt")
    save_command("trajectories.png", "register", "trajectories", estimate, reference, "--scale")
    aligned = compare_trajectories(read_poses(estimate), read_poses(reference), scale=True)
    save(hand_eye_figure(calibrate_hand_eye(aligned.reference, aligned.estimate)), "hand-eye.png")
    save_command("landmarks.png", "register", "points", data("sub-0010.fcsv"), data("sub-0086.fcsv"), "--robust")
    save_command("globins.png", "register", "surfaces", data("d1mbaa_.pdb"), data("d1ecaa_.pdb"))
