import torch
from support import MIXED, network_for, random_rows

from polytask.columns import Feature, LayerOptions
from polytask.columns._numeric_layers import Binned
from polytask.columns.lists import MeanOfItems
from polytask.core.embeddings import Embedded


def binned(train, bins):
    torch.manual_seed(0)
    module = Binned(train.shape[1], LayerOptions(1, 3, bins, sparse=False))
    module.prepare(train)
    module.steps.data.normal_()
    return module


def test_bins_equal_the_dense_piecewise_linear_encoding():
    train = torch.stack([torch.randn(500), torch.randint(3, (500,)).float()], 1)
    module, x = binned(train, 8), 3 * torch.randn(2, 50)
    for column in range(2):
        knots, used = module.knots[column].unique(), module.scale[column] > 0
        encoding = ((x[column, :, None] - knots[:-1]) / knots.diff()).clamp(0, 1)
        expected = module.steps[:, column, used] @ (encoding.T - 0.5) / (len(knots) - 1) ** 0.5
        torch.testing.assert_close(module(x)[:, column], expected)


def test_knots_are_quantiles_and_a_mostly_zero_column_still_gets_bins():
    smooth, spiky = torch.arange(10_001.0), torch.cat([torch.zeros(9_801), torch.arange(1.0, 201)])
    knots = binned(torch.stack([smooth, spiky], 1), 10).knots
    torch.testing.assert_close(knots[0], torch.linspace(0, 10_000, 11), atol=1, rtol=0)
    assert len(knots[1].unique()) >= 7


def test_a_missing_number_starts_as_the_median_and_can_learn_to_differ():
    module, x = binned(torch.randn(100, 1), 4), torch.tensor([[torch.nan, 0.0]])
    assert torch.equal(module(x)[..., 0], module(x)[..., 1])
    module(x)[..., 0].sum().backward()
    assert module.missing.grad.all() and module.steps.grad.isfinite().all()


def test_one_table_equals_a_table_per_column():
    module, slots = Embedded([3, 5], 1, 4), torch.tensor([[2, 0], [4, 1]])
    for column, table in enumerate(module.table.T.split([3, 5])):
        assert torch.equal(module(slots)[:, column].T, table[slots[column]])


def test_a_list_is_the_mean_of_its_items():
    module = MeanOfItems(
        [Feature(column="", role="list", input="lists", buckets=4, items=3)], LayerOptions(1, 4, 0, sparse=False)
    )
    pooled, table = module(torch.tensor([[1, -1], [3, -1], [-1, -1]])), module.columns[0].table
    torch.testing.assert_close(pooled[:, 0, 0], table[:, [1, 3]].mean(1))
    assert not pooled[:, 0, 1].any()


def test_a_row_gets_the_heads_of_its_own_group():
    schema, rows = random_rows(MIXED, groups=("g", "h"))
    heads = network_for(schema, rows, "shared_bottom", tower=()).heads
    x = torch.randn(6, heads.towers.width, 16)
    outputs = heads(x, rows.inputs.group)
    for row, g in enumerate(rows.inputs.group.tolist()):
        each = [layer.weight[g] @ x[2 * s + g, :, row] + layer.bias[g] for s, layer in enumerate(heads.outputs)]
        torch.testing.assert_close(outputs[:, row], torch.cat(each))
