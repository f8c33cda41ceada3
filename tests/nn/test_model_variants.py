"""Every path through the sharing models under bf16, vmap and ONNX, with their penalties and ownership."""

import pytest
import torch
from reference import build
from support import MIXED, binary_tasks, network_for, random_rows

VARIANTS = {
    "omoe": ("omoe", {}),
    "cls": ("cls", {"blocks": 2, "own_experts": 2, "shared_experts": 2, "hidden": (6, 4)}),
    "cls0": ("cls0", {}),
    "cross_stitch": ("cross_stitch", {"direction": "backward"}),
    "attention": ("cross_stitch", {"direction": "forward", "mix": "attention"}),
    "sluice": ("sluice", {"hidden": (6, 4)}),
    "snr": ("snr", {}),
    "l2": ("soft_sharing", {}),
    "trace_norm": ("soft_sharing", {"penalty": "trace_norm"}),
    "shared_private": ("shared_private", {"orthogonality": 0.1}),
    "hierarchical": ("hierarchical", {}),
    "residual_topk": ("ple", {"expert": "residual", "gate": "topk", "own_experts": 2}),
    "cross_mlp": ("ple", {"expert": "cross", "gate": "mlp"}),
}
every_variant = pytest.mark.parametrize(("name", "settings"), VARIANTS.values(), ids=VARIANTS)


@every_variant
@pytest.mark.parametrize("tasks", [binary_tasks(1), MIXED], ids=["one", "mixed"])
@pytest.mark.parametrize("rows", [1, 16])
def test_training_in_bf16_reaches_every_parameter_and_only_training_is_penalised(name, settings, tasks, rows):
    schema, batch = random_rows(tasks)
    network, inputs = network_for(schema, batch, name, dropout=0.1, **settings), batch.inputs.take(slice(rows))
    with torch.autocast("cpu", torch.bfloat16):
        outputs = network(inputs)
    penalties = network.take_penalties()
    assert all(each.shape == () and each.dtype == torch.float32 for each in penalties)
    sum(penalties, outputs.float().sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    network.eval()(inputs)
    assert not network.take_penalties()


@every_variant
def test_vmap_gives_the_gradient_of_each_row(name, settings):
    net, x = build(name, MIXED, **settings).eval(), torch.randn(4, 1, 5, 1).double()
    weights = {key: value.detach() for key, value in net.named_parameters()}
    gradient = torch.func.grad(lambda weights, row: torch.func.functional_call(net, weights, row).square().sum())
    together = torch.func.vmap(gradient, (None, 0))(weights, x)
    torch.testing.assert_close({key: value[2] for key, value in together.items()}, gradient(weights, x[2]))


@every_variant
def test_onnx_takes_any_number_of_rows(name, settings):
    runtime = pytest.importorskip("onnxruntime")
    net = build(name, MIXED, **settings).float().eval()
    shapes = ({2: torch.export.Dim("rows")},)
    torch.onnx.export(net, (torch.randn(1, 5, 3),), input_names=["x"], dynamic_shapes=shapes, verbose=False).save("m")
    session = runtime.InferenceSession("m")
    for x in (torch.randn(1, 5, 1), torch.randn(1, 5, 9)):
        torch.testing.assert_close(torch.from_numpy(session.run(None, {"x": x.numpy()})[0]), net(x))


@every_variant
def test_what_grows_with_the_tasks_is_owned_by_them(name, settings):
    two, four = (network_for(*random_rows(binary_tasks(count)), name, **settings) for count in (2, 4))
    for key, parameter in two.architecture.named_parameters("architecture"):
        assert (len(four.get_parameter(key)) == 2 * len(parameter)) == (key in two.owners), key
