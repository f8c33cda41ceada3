"""The exported files, used as a server would: onnxruntime and the script beside them."""

import logging
import subprocess
import sys
from pathlib import Path

import pytest
from support import assert_export_matches, quick_fit, shop

import polytask


@pytest.mark.slow
def test_the_command_exports_every_role_and_kind_without_the_exporters_own_notes(cli, shop_run, caplog, monkeypatch):
    """PyTorch logs to the stream that it had when imported, which no redirection reaches."""
    logger = logging.getLogger("torch.onnx")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    level = logger.level
    status, printed, error = cli("export", shop_run, "-o", "model.onnx")
    assert (status, error) == (0, "") and "model_prepare.py" in printed
    assert not [record for record in caplog.records if record.name.startswith("torch.onnx")]
    assert logger.level == level
    frame = shop(40, 1).astype({"visits": float})
    frame.loc[0, ["city", "tags", "member"]] = ["Atlantis", "a|zz", "Y"]
    frame.loc[1, ["city", "tags", "income", "signup", "member"]] = None
    assert_export_matches(polytask.load(shop_run), frame, exported=True)
    assert b"site-packages" not in Path("model.onnx").read_bytes()
    alone = "import sys, model_prepare; sys.exit(bool({'polytask', 'torch', 'pandas'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", alone], check=True)


@pytest.mark.slow
def test_large_weights_get_a_file_that_moves_with_the_graph(monkeypatch):
    frame = shop()[["income", "spend"]]
    model = quick_fit(frame, ["spend"], model="shared_bottom")
    with monkeypatch.context() as lowered:
        lowered.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 1000)
        written = model.export("out/model.onnx")
    assert written[3].name == "model.onnx.data" and set(Path("out").iterdir()) == set(written)
    for file in written:
        file.rename(file.name)
    assert_export_matches(model, frame, exported=True)
    assert len(model.export("model.onnx")) == 3 and not Path("model.onnx.data").exists()


@pytest.mark.parametrize(
    ("columns", "settings"),
    [(["income", "visits"], {"encoder": {"bins": 16}}), (["city", "member"], {"task_column": "city"})],
)
@pytest.mark.slow
def test_models_with_only_some_inputs(columns, settings):
    frame = shop()[[*columns, "spend", "tier"]]
    assert_export_matches(quick_fit(frame, ["spend", "tier"], **settings), frame)
