"""Columns of SMILES, and the scaffold split."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem
from rdkit.Chem import Crippen
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from support import encoded_like, prepared, quick_fit

from polytask import PolytaskError
from polytask.columns import Texts, molecules

RINGS = ["c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CCNCC1", "c1ccsc1", "C1CC1", "C1CCOC1", "c1cnccn1", "C1CCC1", "c1ccoc1"]
CHAINS = ["C", "CC", "OC", "NC", "ClC", "OC(=O)", "CCCC", "N#C", "FC(F)(F)", "CCO"]
SMILES = ["".join(parts) for parts in product(CHAINS, RINGS)]
FRAME = pd.DataFrame({"smiles": SMILES, "y": [Crippen.MolLogP(Chem.MolFromSmiles(text)) for text in SMILES]})
SETTINGS = {"targets": ["y"], "molecules": ["smiles"]}


def test_spellings_of_one_molecule_are_encoded_alike_and_letter_case_counts():
    data = prepared(FRAME, **SETTINGS)
    spellings = Chem.MolToRandomSmilesVect(Chem.MolFromSmiles("CC(=O)Nc1ccc(O)cc1"), 5, randomSeed=1)
    *alike, benzene, cyclohexane, empty = encoded_like(data, {"smiles": [*spellings, "c1ccccc1", "C1CCCCC1", None]})
    assert len(set(spellings)) > 1 and (alike == alike[0]).all()
    assert (benzene != cyclohexane).any() and np.isnan(empty).all()


def test_each_distinct_molecule_is_encoded_once():
    molecules._vector.cache_clear()
    quick_fit(pd.concat([FRAME, FRAME.assign(y=FRAME.y + 1)]), model="lightgbm", folds=2, **SETTINGS)
    assert molecules._vector.cache_info().misses == len(FRAME)


@pytest.mark.parametrize("text", ["C1CC", "CC O", "aspirin", "C" * 6000], ids=lambda text: text[:9])
@pytest.mark.parametrize("by", ["random", "scaffold"])
def test_an_unreadable_smiles_names_its_row(text, by, capfd):
    frame = FRAME.copy()
    frame.loc[41, "smiles"] = text
    with pytest.raises(PolytaskError, match=r"'smiles', data row 42: .* is no SMILES"):
        prepared(frame, split={"by": by}, **SETTINGS)
    assert not capfd.readouterr().err


def test_no_scaffold_is_on_both_sides_of_a_split_or_in_two_folds():
    scaffolds = FRAME.smiles.map(MurckoScaffoldSmiles)
    model = quick_fit(FRAME, model="lightgbm", folds=2, split={"by": "scaffold"}, run_dir="run", **SETTINGS)
    cv, test = (pd.read_parquet(f"run/predictions/{name}.parquet") for name in ("cv", "test"))
    part = pd.concat([cv.set_index("_row")["_fold"], pd.Series(0, test["_row"])])
    assert len(part) == len(FRAME) and (part.groupby(scaffolds).nunique() == 1).all()
    assert model.evaluate(FRAME)["counts"]["y"]["groups"] == len(RINGS)
    with pytest.raises(PolytaskError, match="needs molecules"):
        prepared(FRAME, targets="y", split={"by": "scaffold"})


@pytest.mark.parametrize("forms", [["CCN", "CCN.Cl"], ["C1CCNCC1", "C1CC[NH2+]CC1.[Cl-]"]])
def test_a_salt_has_its_compounds_scaffold(forms):
    assert len(set(molecules.scaffolds(Texts.of(forms)))) == 1
