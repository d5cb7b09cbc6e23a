"""Atoms and amino-acid frames of PDB and mmCIF files, in ångström."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from geodesica._files import FilePath
from geodesica._typing import Array
from geodesica.io.cells import is_number
from geodesica.io.extras import formats_extra
from geodesica.io.point_tables import Landmarks
from geodesica.io.text import read_text, suffix_of
from geodesica.manifolds import make_pose

SUFFIXES = (".pdb", ".ent", ".cif", ".mmcif")
_LINKED = 5.0  # the α-carbons of neighbours in a chain are closer, in ångström
_FARTHEST = 1e9
_CHAIN_END = re.compile(r"\nTER.*\nATOM.{17}(.)([ \d]{3}\d)")
# An atom whose coordinates are not written as three times %8.3f.
_UNUSUAL_ATOM = re.compile(r"\n(?:ATOM .|HETATM)(?!.{24}(?:(?:   |  [-\d]| [-\d]\d|[-\d]\d\d)\d\.\d\d\d){3})(.*)")


class _Residue(NamedTuple):
    label: str
    atoms: dict[str, list[float]]
    sure: bool
    """Whether it counts even if no neighbour is linked to it."""
    of_chain: bool
    """Whether gemmi or an ATOM record says that it may belong to a chain."""


def read_alpha_carbons(path: Path) -> Landmarks:
    """One point for each amino acid, labelled by chain and number, as in "A:17"."""
    residues = _amino_acids(path)
    return Landmarks(np.array([atoms["CA"] for _, atoms in residues]), [label for label, _ in residues])


def read_frames(path: FilePath) -> Array:
    """Read the backbone frames of a protein, one for each amino acid whose N, CA and C atoms are all there.

    As in AlphaFold, the origin is at CA, x points to C, and N lies in the xy plane, towards y.

    Args:
        path: A PDB or mmCIF file. Its first model and conformation are read.

    Returns:
        Poses (N, 4, 4) from each residue's frame to the file's, in ångström.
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
    """The backbone atoms of each residue of a polymer that has an α-carbon, in the first model and conformation."""
    gemmi = formats_extra("gemmi", path)
    structure = _structure(path, gemmi)
    structure.add_entity_types()
    residues = []
    for chain in structure[0] if len(structure) else []:
        found = _candidates(chain, gemmi)
        residues += [(one.label, one.atoms) for k, one in enumerate(found) if one.sure or _is_linked(found, k)]
    for label, atoms in residues:  # mmCIF writes "?" for what is unknown
        if not all(math.hypot(*position) < _FARTHEST for position in atoms.values()):
            raise ValueError(f"{path}: an atom of residue {label} has no finite position. Correct or remove it.")
    if not residues:
        raise ValueError(f"{path} holds no amino acids. Expected a protein in a {', '.join(SUFFIXES)} file.")
    return residues


def _candidates(chain: Any, gemmi: Any) -> list[_Residue]:
    found, name, polymer, last = [], chain.name, gemmi.EntityType.Polymer, None
    known: dict[str, bool] = {}
    for residue in chain:
        if (carbon := residue.find_atom("CA", "*")) is None or (label := f"{name}:{residue.seqid}") == last:
            continue  # a number that repeats is another amino acid in the same place
        atoms = {"CA": carbon.pos.tolist()}
        for other in "NC":
            if atom := residue.find_atom(other, "*"):
                atoms[other] = atom.pos.tolist()
        if (kind := residue.name) not in known:
            known[kind] = bool((entry := gemmi.find_tabulated_residue(kind)) and entry.is_amino_acid())
        in_polymer = residue.entity_type == polymer
        # Calcium is named CA too, and so are atoms of some ligands.
        if known[kind] or len(atoms) == 3 or (in_polymer and residue.het_flag != "H" and kind != "CA"):
            sure = in_polymer and (known[kind] or residue.het_flag != "H")
            found.append(_Residue(last := label, atoms, sure, in_polymer or residue.het_flag == "A"))
    return found


def _is_linked(residues: list[_Residue], k: int) -> bool:
    """A PDB file marks its polymers by TER alone, which programs also put at gaps, after ligands, or nowhere."""
    own = residues[k]
    return any(
        (own.of_chain or other.of_chain) and math.dist(own.atoms["CA"], other.atoms["CA"]) < _LINKED
        for other in residues[max(k - 1, 0) : k] + residues[k + 1 : k + 2]
    )


def _restarts_numbers(text: str) -> bool:
    """Whether chains share a name and numbers, as simulation programs write them. gemmi would merge their residues."""
    for end in _CHAIN_END.finditer(text):
        before = text[text.rfind("\n", 0, end.start()) + 1 : end.start()]
        if before[21:22] == end[1] and before[22:26] >= end[2]:
            return True
    return False


def _structure(path: Path, gemmi: Any) -> Any:
    try:
        text = read_text(path).replace("\xa0", " ").encode("ascii", "replace").decode()  # columns are bytes
    except ValueError as error:
        if suffix_of(path) in SUFFIXES:
            raise
        raise ValueError(f"{error} Proteins are read from {', '.join(SUFFIXES)}.") from None
    is_cif = suffix_of(path) in (".cif", ".mmcif")
    for atom in () if is_cif else _UNUSUAL_ATOM.finditer("\n" + text):  # gemmi reads a damaged coordinate as zero
        if "," in atom[1][24:48] or not all(is_number(atom[1][k : k + 8]) for k in (24, 32, 40)):
            number = text.count("\n", 0, atom.start()) + 1
            raise ValueError(f"{path}, line {number}: columns 31 to 54 must hold x, y and z. Correct or remove it.")
    try:
        if is_cif:
            return gemmi.make_structure_from_block(gemmi.cif.read_string(text)[0])
        # Files from before 1996 number their lines where the element and the charge now stand.
        return gemmi.read_pdb_string(text, max_line_length=76, split_chain_on_ter=_restarts_numbers(text))
    except (RuntimeError, ValueError, IndexError) as error:
        raise ValueError(f"{path} is not a valid structure ({error}). Save it again.") from None
