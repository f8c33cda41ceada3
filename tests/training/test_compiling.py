import shutil
from functools import partial

import pytest
import torch
from support import EVERY_KIND, quick_fit, shop

import polytask

PLAIN = {"model": {"name": "ple", "dropout": 0}, "optimizer": "sgd", "batch_size": 64}
SHOPS = shop(900).assign(shop=[f"s{each % 70}" for each in range(900)])


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that were traced. They are run as they are, since generating code takes half a minute."""
    found = []
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=lambda graph, _: found.append(graph) or graph))
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{}, {"task_column": "shop"}, {"weighting": "famo"}, {"trainer": {"accumulate_grad_batches": 2}}]
)
def test_one_graph_trains_the_same_model(graphs, settings):
    compiled, plain = (quick_fit(SHOPS, tasks=EVERY_KIND, compile=each, **PLAIN, **settings) for each in (True, False))
    assert len(graphs) == 1
    torch.testing.assert_close(compiled.module.state_dict(), plain.module.state_dict())


@pytest.mark.slow
def test_sparse_tables_are_updated_as_without_compiling(graphs, monkeypatch):
    monkeypatch.setattr("torch._dynamo.config.fail_on_recompile_limit_hit", True)
    settings = PLAIN | {"encoder": {"sparse": True}}
    compiled, plain = (quick_fit(shop(), ["clicked"], compile=each, **settings) for each in (True, False))
    torch.testing.assert_close(compiled.module.state_dict(), plain.module.state_dict())
    traced = len(graphs)
    quick_fit(shop(), ["clicked"], epochs=4, compile=True, **settings)
    assert 0 < traced == len(graphs)  # neither a step nor a fit is traced again


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.slow
def test_generated_code_trains_the_same_model():
    frame, settings = shop()[["visits", "spend"]], PLAIN | {"model": {"name": "shared_bottom", "dropout": 0}}
    compiled, plain = (quick_fit(frame, ["spend"], compile=each, **settings) for each in (True, False))
    torch.testing.assert_close(compiled.module.state_dict(), plain.module.state_dict())


def test_a_failing_compiler_is_one_message(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=lambda *_: 1 / 0))
    with pytest.raises(polytask.PolytaskError, match="needs a C\\+\\+ compiler"):
        quick_fit(shop(), ["clicked"], compile=True)


@pytest.mark.parametrize(
    ("key", "name"),
    [("gradients", "pcgrad"), ("weighting", "gradnorm"), ("model", "ridge"), ("strategy", "ewc")],
)
def test_what_cannot_compile_is_refused(key, name):
    with pytest.raises(polytask.PolytaskError, match=f"compile=true does not work with {key}={name}"):
        quick_fit(shop(), ["clicked", "spend"], compile=True, **{key: name})
