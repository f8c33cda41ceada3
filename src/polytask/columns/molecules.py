"""Defines the role of molecules, written as SMILES. RDKit turns each into a vector of counts and descriptors."""

import importlib
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np

from polytask.columns.base import ROLES, Role
from polytask.columns.encoding import CellError, Texts
from polytask.columns.fitting import Column
from polytask.core.errors import PolytaskError
from polytask.core.text import MISSING, fold

# Stored models rest on these three, and on their order.
RADIUS, BITS = 2, 1024
DESCRIPTORS = (
    *("MolWt", "MolLogP", "MolMR", "TPSA", "LabuteASA", "FractionCSP3", "HallKierAlpha", "Kappa1", "Kappa2", "Kappa3"),
    *("HeavyAtomCount", "NHOHCount", "NOCount", "NumHAcceptors", "NumHDonors", "NumHeteroatoms", "NumRotatableBonds"),
    *("RingCount", "NumAromaticRings", "NumAliphaticRings", "NumSaturatedRings", "NumAromaticHeterocycles"),
    *("NumAromaticCarbocycles", "NumSaturatedHeterocycles", "Chi0v", "Chi1v", "Chi2v", "Chi3v", "Chi1n"),
    *("fr_COO", "fr_NH0", "fr_NH1", "fr_NH2", "fr_Ar_N", "fr_Ar_NH", "fr_Ar_OH", "fr_Al_OH", "fr_amide", "fr_aniline"),
    *("fr_benzene", "fr_ether", "fr_ester", "fr_halogen", "fr_nitrile", "fr_piperdine", "fr_piperzine", "fr_pyridine"),
    *("fr_sulfonamd", "fr_urea"),
)
SURFACES = {"PEOE_VSA_": 14, "SlogP_VSA_": 12, "SMR_VSA_": 10}  # each is so many descriptors
LONGEST = 5_000  # characters
REMEMBERED = 100_000  # molecules, of 2 kB each


@cache
def _rdkit(module: str) -> Any:
    try:
        return importlib.import_module(f"rdkit.{module}")
    except ImportError:
        raise PolytaskError("Molecules need RDKit, of the molecules extra: pip install rdkit") from None


def _molecule(smiles: str) -> Any:
    """Reads it again from its canonical spelling, so that even the order of its atoms is the same for all spellings."""
    chem = _rdkit("Chem")
    options = chem.SmilesParserParams()
    options.parseName = False  # or what follows a space would be dropped
    molecule = chem.MolFromSmiles(smiles, options) if len(smiles) <= LONGEST and smiles.isascii() else None
    if molecule is None:
        raise ValueError(smiles)
    return chem.MolFromSmiles(chem.MolToSmiles(molecule)) or molecule


@lru_cache(REMEMBERED)
def _vector(smiles: str) -> np.ndarray:
    molecule, descriptors = _molecule(smiles), _rdkit("Chem.Descriptors")
    morgan = _rdkit("Chem.rdFingerprintGenerator").GetMorganGenerator(radius=RADIUS, fpSize=BITS)
    numbers = [getattr(descriptors, name)(molecule) for name in DESCRIPTORS]
    numbers += [area for name in SURFACES for area in getattr(_rdkit("Chem.rdMolDescriptors"), name)(molecule)]
    sizes = np.arcsinh(np.nan_to_num(numbers, posinf=0, neginf=0))
    return np.concatenate([np.log1p(morgan.GetCountFingerprintAsNumPy(molecule)), sizes]).astype(np.float16)


@lru_cache(REMEMBERED)
def _scaffold(smiles: str) -> str:
    molecule = _rdkit("Chem.MolStandardize.rdMolStandardize").ChargeParent(_molecule(smiles))  # without its salt
    rings = _rdkit("Chem.Scaffolds.MurckoScaffold").MurckoScaffoldSmiles(mol=molecule)
    return str(rings or _rdkit("Chem").MolToSmiles(molecule, isomericSmiles=False))


def _of_each(cells: Texts, compute: Callable[[str], Any]) -> list[Any]:
    found = []
    with _rdkit("rdBase").BlockLogs():
        for at, text in enumerate(cells.values):
            try:
                found.append(None if text is None or fold(text) in MISSING else compute(text))
            except ValueError:
                problem = f"{text[:60]!r} is no SMILES that RDKit reads, of at most {LONGEST:,} characters"
                raise CellError(cells, at, f"{problem}. Mend it, or leave the cell empty") from None
    return found


def molecule_vectors(cells: Texts, part: str) -> Texts:
    return Texts(_of_each(cells, _vector), cells.positions)


def scaffolds(cells: Texts) -> list[str | None]:
    """Returns each distinct cell's rings and their links (Bemis and Murcko 1996). A molecule without rings is its own."""
    return _of_each(cells, _scaffold)


@ROLES.register("molecule")
class Molecule(Role):
    """Gives the log of 1 plus each count of a Morgan fingerprint, and the inverse hyperbolic sine of each descriptor."""

    parts: ClassVar = {"value": "vectors"}
    split = staticmethod(molecule_vectors)
    example = ("CCO", "c1ccccc1O", "CC(=O)Nc1ccc(O)cc1", "C1CCCCC1Cl")
    key = "molecules"
    package = "rdkit"

    def fields_for(self, column: Column) -> dict[str, Any]:
        return {"items": BITS + len(DESCRIPTORS) + sum(SURFACES.values())}
