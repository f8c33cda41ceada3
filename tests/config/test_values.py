import subprocess
import sys

import pytest

WITHOUT_TABLES = """
import sys
from polytask.config.values import values_for

values = values_for({"model": {"name": "mmoe", "experts": 3}, "optimizer.lr": 0.1})
assert (values["model"]["experts"], values["model"]["levels"], values["optimizer"]["lr"]) == (3, 1, 0.1)
of_tables = ("duckdb", "polytask.tables", "polytask.columns", "polytask.pretrained", "polytask.config.settings")
print([name for name in sys.modules if name.startswith(of_tables)])
"""


@pytest.mark.slow
def test_python_settings_compose_without_the_code_for_tables():
    ended = subprocess.run([sys.executable, "-c", WITHOUT_TABLES], capture_output=True, text=True)
    assert ended.stdout == "[]\n", ended.stderr
