"""A user's own expert and gate, in processes that know them only through the plugin's name."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import assert_export_matches, shop

import polytask
from polytask.core.registry import import_plugins

PLUGIN = """
from polytask.nn import EXPERTS, GATES, BatchedLinear, Expert, Gate

@EXPERTS.register("wave")
class Wave(Expert):
    def __init__(self, count, width, sizes, dropout):
        super().__init__()
        self.linear = BatchedLinear(count, width, sizes[-1])
    def forward(self, x):
        return self.linear(x).sin()

@GATES.register("sharp")
class Sharp(Gate):
    def __init__(self, count, width, experts):
        super().__init__()
        self.linear = BatchedLinear(count, width, experts)
    def forward(self, x):
        return (3 * self.linear(x)).softmax(1)
"""


@pytest.mark.slow
def test_a_plugins_parts_train_save_load_and_export(cli):
    Path("my_parts.py").write_text(PLUGIN)
    shop().to_csv("shop.csv", index=False)
    words = "plugins=[my_parts] model.expert=wave model.gate=sharp trainer.max_epochs=2 logger=csv hydra.run.dir=run"
    assert cli("train", "data=table", "data.path=shop.csv", "data.targets=[clicked,spend]", *words.split())[0] == 0

    predict = [sys.executable, "-m", "polytask", "predict", "run", "shop.csv", "-o", "out.csv"]
    refused = subprocess.run(predict, capture_output=True, text=True)
    assert refused.returncode == 2 and "--plugin MODULE" in refused.stderr and "Traceback" not in refused.stderr
    subprocess.run([*predict, "--plugin", "my_parts"], check=True)
    import_plugins(["my_parts"])
    model = polytask.load("run")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), model.predict("shop.csv"), rtol=1e-5)
    assert_export_matches(model, shop(9, 1))


def test_a_plugin_that_is_not_there(cli):
    status, _, error = cli("train", "plugins=[nowhere]")
    assert status == 2 and "Cannot import the plugin 'nowhere'" in error
