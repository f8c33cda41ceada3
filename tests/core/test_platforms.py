"""What differs on Windows and macOS, as far as Linux can stand in for them."""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import pandas as pd
import pytest
import torch
from support import prepared, quick_fit, shop
from threadpoolctl import threadpool_info, threadpool_limits

import polytask
from polytask import DataWarning, PolytaskError
from polytask.config.composing import composed, settings_of
from polytask.core import files
from polytask.predictor.modules import trees
from polytask.run.resume import resume_command
from polytask.tables.storage import prepared as store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def files_in_use():
    """Those that this process has open or mapped."""
    found = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text("utf-8").splitlines()}
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            found.add(str(descriptor.readlink()))
    return found


@pytest.fixture
def refused(monkeypatch):
    """As on Windows, a file in use cannot be renamed, replaced or deleted. Gives the names of those that were tried."""
    names = []

    def strict(call):
        def checked(*paths, **options):
            folder = f"/proc/self/fd/{options['dir_fd']}" if options.get("dir_fd") is not None else "."
            for path in (Path(folder).resolve() / each for each in paths):
                if not path.is_symlink() and any(f"{used}/".startswith(f"{path}/") for used in files_in_use()):
                    names.append(path.name)
                    raise PermissionError(13, "Access is denied", str(path))
            return call(*paths, **options)

        return checked

    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, strict(getattr(os, name)))
    monkeypatch.setattr(files, "PAUSES", [0.01] * 3)
    return names


@pytest.mark.parametrize(
    ("source", "settings"),
    [("shop.csv", {"logger": "tensorboard"}), ("shop.parquet", {"streaming": True}), ("shop.xlsx", {"refit": True})],
    ids=["csv", "streamed", "excel"],
)
@pytest.mark.slow
def test_no_file_in_use_is_replaced_or_deleted(refused, cli, source, settings):
    write = {".csv": "to_csv", ".parquet": "to_parquet", ".xlsx": "to_excel"}[Path(source).suffix]
    getattr(shop(200), write)(source, index=False)
    model = quick_fit(source, ["clicked", "spend"], epochs=1, run_dir="run", **settings)
    polytask.fit(resume="run", trainer={"max_epochs": 2}, verbose=False)
    model.save("saved")
    assert cli("predict", "saved", source, "-o", "out.parquet")[0] == 0
    assert cli("predict", "run", source, "-o", "out.parquet")[0] == 0
    assert refused == []
    assert not [path for path in files_in_use() if path.startswith(f"{Path.cwd()}/")]


def test_on_windows_prepared_data_is_read_so_that_its_folder_can_go(refused, monkeypatch):
    store.save_dataset(Path("prepared"), data := prepared(shop(), targets=["clicked"]))
    monkeypatch.setattr(store, "MAPS_FILES", False)
    loaded, _ = store.load_dataset(Path("prepared"))
    shutil.rmtree("prepared")
    assert refused == [] and loaded.train.rows.labels.equal(data.train.rows.labels)


@pytest.mark.slow
def test_a_scratch_file_that_stays_in_use_does_not_end_a_run(refused, monkeypatch, tmp_path):
    """The ranks map the prepared data. NFS, too, keeps a file until it is closed."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = quick_fit(shop(200), ["clicked"], epochs=1, trainer={"devices": 2})
    assert "splits.safetensors" in refused and model.metrics["train"]["epochs"] == 1


def test_a_reader_that_soon_closes_the_file_is_waited_for(refused, monkeypatch):
    files.write_json(path := Path("run.json"), "old")
    with path.open("rb") as reader:
        monkeypatch.setattr(files.time, "sleep", lambda _: reader.close())
        files.write_json(path, "new")
    assert refused == ["run.json"] and path.read_text("utf-8") == '"new"\n'


def test_a_file_that_stays_open_is_named_and_kept(refused):
    files.write_json(path := Path("run.json"), "old")
    with path.open("rb"), pytest.raises(PolytaskError, match="Cannot replace run.json.*has it open, close it"):
        files.write_json(path, "new")
    assert list(Path().iterdir()) == [path] and path.read_text("utf-8") == '"old"\n'


@pytest.mark.slow
def test_history_open_in_a_spreadsheet_does_not_end_the_run(refused):
    quick_fit(shop(200), ["clicked"], epochs=1, run_dir="run")
    with Path("run/stages/joint/history.csv").open("rb"), pytest.warns(DataWarning, match="history.csv") as caught:
        model = polytask.fit(shop(200), resume="run", trainer={"max_epochs": 3}, verbose=False)
    assert model.metrics["train"]["epochs"] == 3 and sum("history.csv" in str(each.message) for each in caught) == 1
    polytask.fit(shop(200), resume="run", trainer={"max_epochs": 4}, verbose=False)
    assert list(pd.read_csv("run/stages/joint/history.csv").epoch) == [1, 2, 3, 4]


def test_the_command_to_resume_needs_no_quotes_for_a_windows_path():
    """cmd.exe would take them for part of the name."""
    command = resume_command(PureWindowsPath(r"outputs\first"), settings_of(composed([])))
    assert command == "polytask train resume=outputs/first"


def test_the_cache_folder_may_start_with_a_tilde(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    shop(200).to_csv("shop.csv", index=False)
    quick_fit("shop.csv", ["clicked"], epochs=1, streaming=True, cache_dir="~/shards")
    assert list(Path("home/shards").glob("*/dataset.json")) and not Path("~").exists()


@pytest.mark.slow
def test_on_macos_lightgbm_starts_no_threads(monkeypatch):
    """Its OpenMP library crashes there beside PyTorch's, in the threads that it starts."""
    import lightgbm

    asked, booster, predict = [], lightgbm.Booster.__init__, lightgbm.Booster.predict

    def noting_booster(self, params=None, *arguments, **options):
        default = max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp")
        asked.append((params or {}).get("num_threads", default))
        booster(self, params, *arguments, **options)

    def noting_predict(self, *arguments, **options):
        asked.append(options.get("num_threads"))
        return predict(self, *arguments, **options)

    monkeypatch.setattr(lightgbm.Booster, "__init__", noting_booster)
    monkeypatch.setattr(lightgbm.Booster, "predict", noting_predict)
    monkeypatch.setattr(trees, "ON_MACOS", True)
    with threadpool_limits(2, "openmp"):
        assert torch.get_num_threads() == 2
        quick_fit(shop(8000)[["visits", "clicked"]], ["clicked"], model={"name": "lightgbm", "rounds": 3})
    assert len(asked) >= 3 and set(asked) == {1}


def test_lightgbm_without_its_openmp_library_says_so(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("unloadable.py").write_text("raise OSError('Library not loaded: @rpath/libomp.dylib')", "utf-8")
    with pytest.raises(PolytaskError, match="libomp.dylib.*brew install libomp"):
        trees.library("unloadable")
