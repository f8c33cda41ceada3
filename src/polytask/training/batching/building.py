"""Builds the sampler for a stage, from rows in memory or from shards on disk."""

from polytask.core.batch import Batch
from polytask.core.seeds import derive
from polytask.nn.funnels import over_entire_space
from polytask.rows.dataset import Dataset
from polytask.rows.schedules import batch_size_for, marked, rows_of
from polytask.training.batching.sampler import Sampler
from polytask.training.batching.shards import ShardSampler
from polytask.training.stage import Stage


def sampler_for(
    data: Dataset, stage: Stage, seed: int, batch_size: int | None, unknown_rate: float, entire_space: bool
) -> Sampler | ShardSampler:
    """Derives the stage's batches from the run's `seed`. Without a `batch_size`, it suits one to the labelled rows."""
    schema, stage_seed = data.schema, derive(seed, stage.name)
    stage_tasks = marked(stage.task_indices(schema), len(schema.tasks))
    shards = data.shards if stage.rows is None else None

    def with_funnel_labels(rows: Batch) -> Batch:
        return over_entire_space(schema, rows) if entire_space else rows

    def labelled_part(shard: Batch) -> Batch:
        shard = with_funnel_labels(shard)
        labelled = rows_of(shard, stage_tasks)
        return shard if len(labelled) == len(shard) else shard.take(labelled)

    def in_memory(rows: Batch, seed: int) -> Sampler:
        return Sampler(schema, rows, stage.schedule(rows, stage_tasks, size, seed), unknown_rate, seed)

    rows = with_funnel_labels(data.train.rows if stage.rows is None else stage.rows)
    labelled_per_shard = len(rows_of(rows, stage_tasks))
    labelled_rows = labelled_per_shard * (len(shards.sizes) if shards else 1)
    size = batch_size or batch_size_for(labelled_rows)
    if shards:
        return ShardSampler(shards, labelled_rows, labelled_part, in_memory, stage_seed)
    return in_memory(rows, stage_seed)
