"""Atoms and amino-acid frames of PDB and mmCIF files, in ångström."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from geodesica._files import FilePath
from geodesica._typing import Array
from geodesica.io.cells import is_number
from geodesica.io.extras import formats_extra
from geodesica.io.point_tables import Landmarks
from geodesica.io.text import read_text
from geodesica.manifolds import make_pose

SUFFIXES = (".pdb", ".ent", ".cif")
_FARTHEST = 1e9
# An atom whose coordinates are not written as three times %8.3f.
_UNUSUAL_ATOM = re.compile(r"\n(?:ATOM .|HETATM)(?!.{24}(?:(?:   |  [-\d]| [-\d]\d|[-\d]\d\d)\d\.\d\d\d){3})(.*)")


def read_alpha_carbons(path: Path) -> Landmarks:
    """One point for each amino acid, labelled by chain and number, as in "A:17"."""
    residues = _amino_acids(path)
    return Landmarks(np.array([atoms["CA"] for _, atoms in residues]), [label for label, _ in residues])


def read_frames(path: FilePath) -> Array:
    """A frame (N, 4, 4) for each amino acid whose N, CA and C atoms are all there.

    As in AlphaFold, the origin is at CA, x points to C, and N lies in the xy plane, towards y.
    """
    residues = [(label, atoms) for label, atoms in _amino_acids(Path(path)) if len(atoms) == 3]
    if not residues:
        raise ValueError(f"{path} has no residue with the atoms N, CA and C. For a trace of CA atoms, use read_points.")
    nitrogen, origin, carbon = (np.array([atoms[name] for _, atoms in residues]) for name in ("N", "CA", "C"))
    x, z = carbon - origin, np.cross(carbon - origin, nitrogen - origin)
    if not (bent := np.linalg.norm(z, axis=1) > 1e-6).all():
        raise ValueError(f"{path}: N, CA and C of residue {residues[np.argmin(bent)][0]} lie on a line. Remove it.")
    axes = np.stack([x, np.cross(z, x), z], axis=-1)
    return make_pose(axes / np.linalg.norm(axes, axis=1, keepdims=True), origin)


def _amino_acids(path: Path) -> list[tuple[str, dict[str, list[float]]]]:
    """The backbone atoms of each residue that has an α-carbon, in the first model and the first conformation."""
    structure = _structure(path)
    structure.remove_alternative_conformations()
    residues = []
    for chain in structure[0] if len(structure) else []:
        for residue in chain:
            atoms = {name: atom.pos.tolist() for name in ("N", "CA", "C") if (atom := residue.find_atom(name, "*"))}
            # Calcium is named CA too, and so are atoms of some ligands.
            if "CA" in atoms and residue.name != "CA" and (len(atoms) == 3 or residue.het_flag != "H"):
                residues.append((f"{chain.name}:{residue.seqid}", atoms))
    for label, atoms in residues:  # mmCIF writes "?" for what is unknown
        if not all(math.hypot(*position) < _FARTHEST for position in atoms.values()):
            raise ValueError(f"{path}: an atom of residue {label} has no finite position. Correct or remove it.")
    if not residues:
        raise ValueError(f"{path} holds no amino acids. Expected ATOM records of a protein.")
    return residues


def _structure(path: Path) -> Any:
    gemmi = formats_extra("gemmi", path)
    text = read_text(path).encode("ascii", "replace").decode()  # columns are bytes
    is_cif = path.suffix.lower() == ".cif"
    for atom in () if is_cif else _UNUSUAL_ATOM.finditer("\n" + text):  # gemmi reads a damaged coordinate as zero
        if "," in atom[1][24:48] or not all(is_number(atom[1][k : k + 8]) for k in (24, 32, 40)):
            number = text.count("\n", 0, atom.start()) + 1
            raise ValueError(f"{path}, line {number}: columns 31 to 54 must hold x, y and z. Correct or remove it.")
    try:
        if is_cif:
            return gemmi.make_structure_from_block(gemmi.cif.read_string(text)[0])
        return gemmi.read_pdb_string(text)
    except (RuntimeError, ValueError, IndexError) as error:
        raise ValueError(f"{path} is not a valid structure ({error}). Save it again.") from None
