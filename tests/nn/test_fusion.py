import pytest
import torch
from support import MIXED, network_for, random_rows


@pytest.mark.parametrize("name", ["ple", "mmoe", "cls", "shared_private"])
def test_one_joint_product_gives_the_outputs_and_gradients_of_separate_layers(name):
    schema, rows = random_rows(MIXED)
    network = network_for(schema, rows, name, hidden=[2]).eval()
    assert network._readers
    joint = network(rows.inputs)
    network._readers = []
    separate = network(rows.inputs)
    torch.testing.assert_close(joint, separate)
    parameters = list(network.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(outputs.sum(), parameters) for outputs in (joint, separate)))


def test_a_layer_far_wider_than_its_input_stays_apart():
    narrow, wide = (network_for(*random_rows(MIXED), "ple", hidden=[width]) for width in (2, 512))
    assert 0 < len(wide._readers) < len(narrow._readers)
