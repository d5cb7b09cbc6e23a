"""Transforms of ITK and FLIRT, and the images that they belong to."""

import sys

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import needs, optional
from scans import fibres, oblique
from scipy import ndimage
from scipy.spatial.transform import Rotation

from geodesica.imaging import Field
from geodesica.io import read_image, read_tensors, read_transform, write_image, write_tensors, write_transform

sitk = optional("SimpleITK")

LPS = np.array([-1, -1, 1])
MOTION = nib.affines.from_matvec(Rotation.from_rotvec([0, 0.03, 0.08]).as_matrix(), [4, -3, 2])
GRID = nib.affines.from_matvec(np.diag([2, 3, 4]), [-20, -30, -40])


@pytest.fixture(autouse=True)
def _in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_moves_alike(matrix, transform):
    points = 50 * np.eye(4, 3)
    theirs = [transform.TransformPoint(point) for point in (points * LPS).tolist()]
    assert_allclose(nib.affines.apply_affine(matrix, points), theirs * LPS, atol=1e-9)


@needs("SimpleITK")
@pytest.mark.parametrize("name", ["a.tfm", "a.mat", pytest.param("a.h5", marks=needs("h5py"))])
def test_versors_with_scale_and_skew(rng, name):
    parts = [sitk.ScaleVersor3DTransform(), sitk.ScaleSkewVersor3DTransform(), sitk.ComposeScaleSkewVersor3DTransform()]
    for part in parts:
        part.SetCenter(30 * rng.normal(size=3))
        part.SetParameters(rng.uniform(0.1, 0.5, part.GetNumberOfParameters()))
    for transform in parts + [sitk.CompositeTransform(parts * 4)] * (name != "a.mat"):
        sitk.WriteTransform(transform, name)
        assert_moves_alike(matrix := read_transform(name), transform)
        write_transform(matrix, name)
        assert_moves_alike(matrix, sitk.ReadTransform(name))


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [("CenteredEuler3D", f"0 0 {np.pi / 2} 1 0 0 0 0 5"), ("CenteredAffine", "0 -1 0 1 0 0 0 0 1 1 0 0 0 0 5")],
)
def test_centres_among_the_parameters(tmp_path, kind, parameters):
    (tmp_path / "a.tfm").write_text(f"Transform: {kind}Transform_double_3_3\nParameters: {parameters}\n")
    assert_allclose(read_transform("a.tfm")[:3], [[0, -1, 0, -1], [1, 0, 0, 1], [0, 0, 1, 5]], atol=1e-15)


@needs("h5py")
def test_composites_that_are_no_matrix(tmp_path):
    sitk.WriteTransform(sitk.CompositeTransform([sitk.TranslationTransform(3, (1, 2, 3))]), "a.mat")
    with pytest.raises(ValueError, match=r"a\.mat .* none of its parts"):
        read_transform("a.mat")
    warp = sitk.DisplacementFieldTransform(sitk.Image([4, 4, 4], sitk.sitkVectorFloat64))
    sitk.WriteTransform(sitk.CompositeTransform([sitk.AffineTransform(3), warp]), "a.h5")
    with pytest.raises(ValueError, match="DisplacementFieldTransform"):
        read_transform("a.h5")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "a.h5").read_bytes()[:2000])
    with pytest.raises(ValueError, match=r"cut\.h5"):
        read_transform("cut.h5")


def test_other_formats_are_refused_with_those_that_are_read(tmp_path):
    (tmp_path / "register.dat").write_text("bert\n2.0\n2.0\n0.15\n1 0 0 0\n0 0 1 0\n0 -1 0 0\n0 0 0 1\nround\n")
    (tmp_path / "warp.nii").write_bytes(bytes(400))
    for name in "register.dat", "warp.nii":
        with pytest.raises(ValueError, match=r"\.tfm.*\.h5.*FLIRT"):
            read_transform(name)


def nifti(name, sform, sform_code, qform_code=1, values=None):
    image = nib.Nifti1Image(np.ones((3, 4, 5)) if values is None else values, None)
    image.header.set_qform(GRID, qform_code)
    image.header.set_sform(sform, sform_code)
    image.to_filename(name)
    return name


@pytest.mark.filterwarnings("ignore:The orientation")
def test_itk_pairs_the_same_voxels_wherever_it_places_the_images(tmp_path):
    sheared, stretched = MOTION @ GRID + 0.5 * np.eye(4, k=1), MOTION @ GRID @ np.diag([1.1, 1, 1, 1])
    cases = [(MOTION @ GRID, 2, 1), (MOTION @ GRID, 1, 2), (sheared, 1, 1), (stretched, 4, 0), (GRID, 0, 0)]
    names = [nifti(f"{k}.nii", *case) for k, case in enumerate(cases)] + ["um.nrrd"]
    write_image(Field(np.ones((3, 4, 5)), GRID), "um.nrrd")
    (tmp_path / "um.nrrd").write_bytes((tmp_path / "um.nrrd").read_bytes().replace(b'"mm"', b'"um"'))
    for source, target in zip(names, np.roll(names, 1), strict=True):
        moving = read_image(source)
        write_transform(MOTION, "a.tfm", moving, target)
        assert_allclose(read_transform("a.tfm", source, target), MOTION, atol=1e-9)
        ours = read_image(target).to_voxel(nib.affines.apply_affine(MOTION, moving.to_world([1, 2, 3])))
        point = sitk.ReadTransform("a.tfm").TransformPoint(
            sitk.ReadImage(source).TransformIndexToPhysicalPoint((1, 2, 3))
        )
        assert_allclose(sitk.ReadImage(target).TransformPhysicalPointToContinuousIndex(point), ours, 1e-5, 1e-4)


@needs("SimpleITK")
def test_the_command_saves_what_works_in_itk(run, rng):
    values = ndimage.gaussian_filter(rng.normal(size=(20, 20, 20)), 2)
    names = nifti("s.nii", MOTION @ GRID, 2, values=values), nifti("t.nii", GRID, 4, values=values)
    run("register", "images", *names, "--no-search", "--inverse", "i.tfm", "-o", "o.fsl", "--resampled", "r.nii")
    for matrix in read_transform("i.tfm"), np.loadtxt("o.fsl"):  # in ITK and FSL the voxels coincide already
        assert_allclose(nib.affines.apply_affine(matrix, [9, 9, 9]), 9, atol=0.3)
    assert nib.load("r.nii").header["sform_code"] == 4


def test_flirt_matrices():
    """2 mm along FSL's x is one voxel: up the index in a left-handed grid, and down it in a right-handed one."""
    np.savetxt("a.mat", nib.affines.from_matvec(np.eye(3), [2, 6, 0]), "%g", "  ", "  \n")
    left, right = (Field(np.ones((7, 8, 9)), MOTION @ GRID @ np.diag([hand, 1, 1, 1])) for hand in (-1, 1))
    write_image(right, "right.mgz")
    for source, target, x in (left, left, 2), (right, right, 0), (left, right, 4), (right, left, 6):
        matrix = read_transform("a.mat", "right.mgz" if source is right else source, target)
        moved = target.to_voxel(nib.affines.apply_affine(matrix, source.to_world([1, 2, 3])))
        assert_allclose(moved, [x, 4, 3], atol=1e-4)
        write_transform(matrix, "b.fsl", source, target)
        assert_allclose(np.loadtxt("b.fsl"), np.loadtxt("a.mat"), atol=1e-4)
    with pytest.raises(ValueError, match="both its images"):
        read_transform("a.mat", left)


def test_flirts_own_text_is_known_under_any_name():
    matrix, grid = nib.affines.from_matvec(np.eye(3), [2, 6, 0]), Field(np.ones((7, 8, 9)), GRID)
    for name, ending, shift in ("a.txt", "  \n", -2), ("a2b", "  \n", -2), ("a.csv", "  \n", 2), ("b.txt", "\n", 2):
        np.savetxt(name, matrix, "%g", "  ", ending)
        assert_allclose(read_transform(name, grid, grid)[:3, 3], [shift, 6, 0], atol=1e-12)


def test_a_text_mat_of_another_program_is_read_as_the_images_allow():
    matrix, grid = nib.affines.from_matvec(np.eye(3), [60, 0, 0]), Field(np.ones((20, 20, 20)))
    far = Field(grid.values, matrix)
    np.savetxt("ras.mat", matrix)
    np.savetxt("voxels.mat", np.eye(4))
    for name in "ras.mat", "voxels.mat":
        assert_allclose(read_transform(name, grid, far), matrix, atol=1e-12)
    assert_allclose(read_transform("voxels.mat", grid, grid), np.eye(4), atol=1e-12)
    np.savetxt("near.mat", nib.affines.from_matvec(np.eye(3), [2, 0, 0]))
    with pytest.raises(ValueError, match=r"FLIRT's scaled voxels or in world RAS.*\.fsl.*\.csv"):
        read_transform("near.mat", grid, grid)


def test_tensors_follow_a_flirt_matrix(run, rng):
    """The identity lays the voxels of one grid on those of the other, and so turns the anatomy."""
    field, turn = Field(fibres(rng, (3, 4, 5)), oblique(-1)[0]), MOTION[:3, :3]
    write_tensors(field, "t.nii", "dtitk")
    write_image(Field(np.ones(field.shape), MOTION @ field.affine), "like.mgz")
    np.savetxt("a.mat", np.eye(4), "%g", "  ", "  \n")
    for option in "--transform", "--inverse":
        run("dti", "resample", "t.nii", "o.nrrd", "--like", "like.mgz", option, "a.mat")
        assert_allclose(read_tensors("o.nrrd").values, turn @ field.values @ turn.T, atol=1e-7)
    assert "--like" in run("dti", "resample", "t.nii", "o.nrrd", "--transform", "a.mat", status=1)


@needs("h5py")
@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on the size of files")
def test_a_full_disk_names_the_hdf5_file(tmp_path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    write_transform(np.eye(4), path := tmp_path / "a.h5")
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large: .*a\.h5"):
            write_transform(np.diag([2, 2, 2, 1]), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [path]
    assert_allclose(read_transform(path), np.eye(4))
