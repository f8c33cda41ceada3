"""Whatever text goes into Hydra as a name comes out the same."""

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from polytask.config.overrides import Name, map_leaves, render, unpacked

WORDS = [
    "a",
    "a.1e5",
    "a/b-c.csv",
    "_",
    "e5",
    "inf.x",
    "true-1",
    "null",
    "NULL",
    "True",
    "nan",
    "Inf",
    "1.10",
    "1e3",
    "",
]
MARKS = ["a b", "点击", "it's, [x", "a\\", "${seed}", "???", 'json:{"a": 1}', "range(3)", "a\n"]


@pytest.mark.parametrize("text", [*WORDS, *MARKS])
def test_a_name_survives_as_a_value_and_as_a_key(text):
    name = Name(text)
    override = OverridesParser.create().parse_override(f"key={render([name, {'a b': name}, {text + ' ': 1}])}")
    resolved = OmegaConf.to_container(OmegaConf.create(override.value()), resolve=True)
    assert map_leaves(unpacked, resolved) == [text, {"a b": text}, {text + " ": 1}]


def test_a_key_that_looks_like_an_interpolation_leaves_the_values_theirs():
    override = OverridesParser.create().parse_override("key=" + render({"price ${usd}": "${seed}"}))
    assert unpacked(OmegaConf.create({"seed": 3, "eta": override.value()}).eta) == {"price ${usd}": "3"}
