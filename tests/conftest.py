import logging
import os
import socket
from collections import defaultdict

import pytest
import torch
from support import quick_fit, shop

os.environ.update(WANDB_ERROR_REPORTING="false", OMP_NUM_THREADS="1")
for name in ("WANDB_API_KEY", "WANDB_MODE", "WANDB_BASE_URL"):
    os.environ.pop(name, None)
os.environ["NETRC"] = os.devnull  # a developer's own W&B login must not take a test online
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run every case of the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    """Of a slow test, only the cases that its mark names run, or else the first that is not skipped."""
    if config.getoption("slow"):
        return
    cases_of, left_out = defaultdict(list), set()
    for item in items:
        if item.get_closest_marker("slow"):
            cases_of[item.function].append(item)
    for cases in cases_of.values():
        named = cases[0].get_closest_marker("slow").kwargs.get("but", ())
        runnable = [case for case in cases if not any(mark.args[0] for mark in case.iter_markers("skipif"))]
        kept = [case for case in cases if named and case.callspec.id in named] or (runnable or cases)[:1]
        left_out |= set(cases) - set(kept)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session", autouse=True)
def own_caches(tmp_path_factory):
    for name in ("POLYTASK_CACHE", "WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """Every test works in an empty folder. Unless it is marked `hub`, it can resolve no host but this one."""
    monkeypatch.chdir(tmp_path)
    if request.node.get_closest_marker("hub"):
        if not os.environ.get("POLYTASK_TEST_HUB"):
            pytest.skip("set POLYTASK_TEST_HUB=1 to download a pretrained model")
        return
    resolve = socket.getaddrinfo

    def local_only(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost", "::1"):
            raise socket.gaierror(f"tests reach no network: {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", local_only)


@pytest.fixture(autouse=True)
def own_logging():
    """A Hydra application that a test runs in this process sends the root logger to that test's captured output."""
    root = logging.getLogger()
    handlers, level = list(root.handlers), root.level
    yield
    root.handlers[:] = handlers
    root.setLevel(level)


@pytest.fixture(scope="session")
def shop_run(tmp_path_factory):
    """A finished run on `shop()`, with a task of each kind."""
    folder = tmp_path_factory.mktemp("shop")
    shop().to_csv(folder / "shop.csv", index=False)
    quick_fit(folder / "shop.csv", ["clicked", "spend", "tier"], epochs=6, run_dir=folder / "run", group="city")
    return folder / "run"


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives (exit status, stdout, stderr)."""
    from polytask.cli import main

    def run(*arguments):
        handlers, level = list(logging.root.handlers), logging.root.level  # which Hydra's --info replaces
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        logging.root.handlers = handlers
        logging.root.setLevel(level)
        return status, *capsys.readouterr()

    return run
