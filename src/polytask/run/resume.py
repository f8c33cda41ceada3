"""`resume=RUN_DIR`: the stored settings, with the few changes that may be made to them."""

import copy
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from polytask.config.composing import Assignments, as_overrides, composed, text_of, values_of, with_file
from polytask.config.settings import COMPONENTS, Settings
from polytask.core.errors import PolytaskError, listing
from polytask.core.settings import as_list
from polytask.run.folder import read_record

# Where a run trains and reports.
PLACES = (
    *("trainer.devices", "trainer.num_nodes", "trainer.accelerator", "trainer.strategy"),
    *("trainer.enable_progress_bar", "logger", "plugins"),
)
FREE = ("trainer.max_epochs", *PLACES)


def resumed_settings(folder: Path, assignments: Assignments) -> Settings:
    """The stored values never pass through Hydra, and the plugins that they name are not imported."""
    stored, given = read_record(folder)["settings"], with_file(assignments)
    stored = {"scheduler": {"name": "none", "warmup": 0}, "callbacks": {}} | stored
    given = {key: values for key, values in given.items() if not key.startswith("hydra")}
    if several := [key for key, values in given.items() if len(values) > 1]:
        raise PolytaskError(f"resume= continues one run, so {several[0]} takes one value.")
    imported = as_overrides({"plugins": given.get("plugins", [[]])})
    names = {group: [stored[group]["name"]] for group in COMPONENTS}
    try:
        plain = dict(leaves(values_of(composed(imported + as_overrides(names)))))
        Settings.checked(stored)
    except PolytaskError as error:
        if not stored["plugins"] or "plugins" in given:
            raise
        raise PolytaskError(f"{error} The run had plugins=[{','.join(stored['plugins'])}]: repeat that.") from None

    asked, merged = values_of(composed(as_overrides(names | given))), copy.deepcopy(stored)
    for key, value in leaves(asked):
        typed = key[0] in given if len(key) == 1 else any(".".join(key[:end]) in given for end in (2, 3, 4))
        if typed or value != plain.get(key):  # the second is what an experiment or a trainer's file sets
            _set(merged, key, value)
    for group in COMPONENTS:
        if asked[group]["name"] != stored[group]["name"]:
            merged[group] = asked[group]
    settings = Settings.checked(
        merged | {"plugins": [text_of(n) for v in given.get("plugins", []) for n in as_list(v)]}
    )
    if changes := differences(stored, settings):
        raise PolytaskError(
            f"Cannot resume {folder} with other settings: {changes}. "
            "Only the epoch limit, the devices and the logger may differ."
        )
    return settings


def differences(stored: Mapping[str, Any], settings: Settings, free: tuple[str, ...] = ("trainer.max_epochs",)) -> str:
    """Where another component was chosen, its name is all there is to say."""
    before, now = (dict(leaves(each.model_dump(mode="json"))) for each in (Settings.checked(stored), settings))
    keys = [key for key in before | now if before.get(key) != now.get(key)]
    keys = [key for key in keys if not ".".join(key).startswith((*PLACES, *free))]
    keys = [key for key in keys if key[1:] == ("name",) or (key[0], "name") not in keys]
    return listing(
        f"{'.'.join(key).removesuffix('.name')} was {before.get(key)!r}, not {now.get(key)!r}" for key in keys
    )


def resume_command(folder: Path, settings: Settings) -> str:
    plugins = [f"plugins=[{','.join(settings.plugins)}]"] if settings.plugins else []
    return shlex.join(["polytask", "train", f"resume={folder.as_posix()}", *plugins])


def leaves(values: Mapping[str, Any], prefix: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from leaves(value, (*prefix, key))
        else:
            yield (*prefix, key), value


def _set(values: dict[str, Any], key: tuple[str, ...], value: Any) -> None:
    for part in key[:-1]:
        values[part] = values.get(part) if isinstance(values.get(part), dict) else {}
        values = values[part]
    values[key[-1]] = value
