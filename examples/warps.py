"""The pictures of the pages on warps. Those of the study come from the guide's own code."""

import contextlib
import re
import shlex
import shutil
from tempfile import TemporaryDirectory

from pictures import ROOT, data, save_command

if __name__ == "__main__":
    guide = (ROOT / "docs" / "diffusion-study.md").read_text("utf-8")
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        for file in data("prisma_ortho.bval").parent.glob("prisma_ortho*"):
            shutil.copy(file, ".")
        exec(re.findall(r"```python\n(.*?)```", guide, re.S)[0], {})
        for name, command in zip(
            ("template.png", "study.png"), re.findall("^geodesica (.*)", guide, re.M), strict=False
        ):
            save_command(name, *shlex.split(command))
    masks = "--source-mask", data("canon_9000_mask.nii.gz"), "--target-mask", data("prisma_ortho_mask.nii.gz")
    save_command("warp.png", "register", "deformable", data("canon_9000.nii.gz"), data("prisma_ortho.nii.gz"), *masks)
