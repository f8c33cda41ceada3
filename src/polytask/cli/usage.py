"""Holds what `--help` prints, without the seconds that importing torch takes."""

import textwrap

from polytask.core.presets import CONF

OVERVIEW = """polytask: multi-task learning on tables

  polytask train model=ple data=census
  polytask train data=table data.path=my.csv data.targets=[clicked,spend]
  polytask compare data=census models=[shared_bottom,mmoe,ple] seeds=5
  polytask predict RUN_DIR new.csv -o predictions.csv [--keep id]
  polytask evaluate RUN_DIR labelled.csv
  polytask explain RUN_DIR new.csv -o contributions.csv [--keep id]
  polytask adapt RUN_DIR few_rows.csv -o NEW_RUN_DIR
  polytask export RUN_DIR -o model.onnx
  polytask serve RUN_DIR --port 8000
  polytask history log.csv --of item --by user --time at --name seen -o with_history.parquet

`polytask COMMAND --help` lists a command's options."""
TRAIN = """polytask train [-m] [key=value ...]

  polytask train model=ple data=census
  polytask train data=table data.path=my.csv data.targets=[clicked,spend]
  polytask train folds=5 hydra/launcher=parallel
  polytask train -m model=mmoe,ple seed=0,1,2
  polytask train --config-dir my_configs experiment=mine
  polytask train resume=RUN_DIR

config=my.yaml merges a file under the command line, and config=RUN_DIR/run.json repeats a run.
hydra.run.dir=DIR chooses the run folder. ~key deletes a key, and --config-dir DIR adds your own options to any group.
--key=value, as a W&B sweep agent writes it, is the same as key=value.
--cfg job prints the settings of the groups that you chose, and trains nothing. --hydra-help has Hydra's other options."""
COMPARE = """polytask compare [models=[a,b]] [variants={a: {...}}] [metrics=[a,b]] [seeds=3] [folds=5] [key=value ...]

  polytask compare data=census models=[shared_bottom,mmoe,ple] seeds=5
  polytask compare data=table data.path=my.csv data.targets=[clicked,spend]
  polytask compare data=census 'variants={plain: {}, famo: {weighting: famo}}' metrics=[accuracy]
  polytask compare resume=DIR

Trains each model beside a baseline that shares nothing, and says for each task whether sharing helps.
A variant is a name with any settings. metrics chooses what the table shows. data._target_ compares on loaders.
A small table is cross-validated, unless folds=0. With data.group, metric=ndcg@10 judges by that.
It takes the settings of `polytask train`, and --config-dir. hydra.run.dir=DIR chooses the folder, and
hydra/launcher=parallel or hydra/launcher=slurm runs the jobs side by side."""


def train_usage() -> str:
    options: dict[str, list[str]] = {}
    for path in sorted(CONF.glob("*/**/*.yaml")):
        options.setdefault(path.parent.relative_to(CONF).as_posix(), []).append(path.stem)
    listings = (f"{config_group}: {', '.join(names)}" for config_group, names in options.items())
    lines = (textwrap.fill(listing, 110, subsequent_indent="  ") for listing in listings)
    settings = (CONF / "config.yaml").read_text("utf-8").split("\n\n")[1]
    return "\n".join([TRAIN, "\n== Groups ==", *lines, "\n== Settings ==", settings])
