import pytest
import torch
from support import MIXED, network_for, random_rows


@pytest.mark.parametrize("name", ["ple", "mmoe", "cls", "shared_private"])
def test_one_joint_product_gives_the_outputs_and_gradients_of_separate_layers(name):
    schema, rows = random_rows(MIXED)
    network = network_for(schema, rows, name).eval()
    assert network._readers
    joint = network(rows.inputs)
    network._readers = []
    separate = network(rows.inputs)
    torch.testing.assert_close(joint, separate)
    parameters = list(network.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(outputs.sum(), parameters) for outputs in (joint, separate)))
