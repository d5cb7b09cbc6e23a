import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import needs, optional
from scipy import ndimage
from tensor_fields import affine
from warped import GRID, Bend, Waves

from geodesica.imaging import Field, resample
from geodesica.imaging.deformation import Deformation, grid_positions
from geodesica.io import read_deformation, read_image, read_transform, write_deformation, write_image

sitk = optional("SimpleITK")
pytestmark = pytest.mark.usefixtures("run")  # for its empty folder
LPS = np.array([-1, -1, 1])
TARGET = Field(np.zeros((12, 10, 9)), affine([2.5, 3, 2.8]) + np.outer([-12, -8, -15, 0], [0, 0, 0, 1]))
BEND = Bend(0, 2, affine([1.05, 0.95, 1], 0.05, (0.1, 0, -0.2)))
SOURCE = Field(Waves(0, 1, 20)(grid_positions(GRID))[..., 0], GRID.affine)


def itk_field():
    """As ANTs saves one: float vectors in LPS, on the fixed image's grid."""
    write_image(TARGET, "target.nii")
    image = sitk.GetImageFromArray((Bend(0, 2).displacements(TARGET).values * LPS).transpose(2, 1, 0, 3), isVector=True)
    image.CopyInformation(sitk.ReadImage("target.nii"))
    return image


@needs("SimpleITK")
@pytest.mark.parametrize("name", ["1Warp.nii.gz", "warp.nrrd", "Composite.h5"])
def test_points_go_where_itk_sends_them(name, rng):
    linear = sitk.AffineTransform((np.eye(3) + rng.normal(0, 0.1, (3, 3))).ravel(), (3, -2, 1), (10, 5, -4))
    whole = sitk.CompositeTransform([linear, sitk.DisplacementFieldTransform(itk_field())])
    if name.endswith(".h5"):
        sitk.WriteTransform(whole, name)
        ours = read_deformation(name)
        with pytest.raises(ValueError, match="read_deformation"):
            read_transform(name)
    else:
        sitk.WriteImage(itk_field(), name)
        sitk.WriteTransform(linear, "0GenericAffine.mat")
        ours = read_deformation(name, "0GenericAffine.mat")
    here = TARGET.to_world(rng.uniform(0, 8, (30, 3)))
    assert_allclose(ours.apply_inverse(here), [whole.TransformPoint(x * LPS) * LPS for x in here], atol=1e-4)


@needs("SimpleITK")
@pytest.mark.parametrize("coregistered", [None, "source.nii", "target.nii"])
def test_itk_resamples_as_we_do(coregistered):
    """After SPM's coregistration we follow the sform, and ITK the qform."""
    for name, field in ("source.nii", SOURCE), ("target.nii", TARGET):
        image = nibabel.Nifti1Image(field.values, field.affine)
        image.set_qform(affine([1, 1, 1]) @ field.affine if name == coregistered else field.affine, 1)
        image.set_sform(field.affine, 2)
        nibabel.save(image, name)
    source, target = read_image("source.nii"), read_image("target.nii")
    write_deformation(warp := Deformation(BEND.displacements(target), source), "warp.nii.gz")
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage("warp.nii.gz", sitk.sitkVectorFloat64))
    theirs = sitk.GetArrayFromImage(
        sitk.Resample(sitk.ReadImage("source.nii"), sitk.ReadImage("target.nii"), transform)
    )
    ours = resample(source, target, warp)
    inner = ndimage.binary_erosion(ours.mask)
    assert inner.sum() > 300
    assert_allclose(ours.values[inner], theirs.T[inner], atol=1e-4)
    again = read_deformation("warp.nii.gz", source="source.nii", target=target)
    assert_allclose(again.displacements.values, warp.displacements.values, atol=1e-4)
    assert_allclose(again.inverse().displacements.affine, source.affine, atol=1e-5)


def test_refusals():
    warp = Deformation(BEND.displacements(TARGET))
    write_image(warp.displacements, "fnirt.nii")
    write_image(SOURCE, "map.nii")
    for name in "fnirt.nii", "map.nii":
        with pytest.raises(ValueError, match="no vectors as ITK stores them"):
            read_deformation(name)
    with pytest.raises(ValueError, match=r"ends in \.nii"):
        write_deformation(warp, "warp.nrrd")
    with pytest.raises(ValueError, match="and then the path"):
        write_deformation("warp.nii", warp)
    with pytest.raises(ValueError, match="sheared"):
        write_deformation(affine([1, 1, 1], 0.3) @ warp, "warp.nii")
