"""MovieLens, Hillstrom and MNIST: their protocols on the real files, and their readers on made-up ones."""

import gzip
import struct

import numpy as np
import pandas as pd
import pooch
import pytest
import yaml
from support import real_data

from polytask.config.composing import as_overrides, composed, settings_of, typed
from polytask.core.errors import DataWarning, PolytaskError
from polytask.core.presets import CONF
from polytask.tables.catalogue import DATASETS, open_dataset
from polytask.tables.datasets import hillstrom, mnist, movielens
from polytask.tables.datasets._download import data_home
from polytask.tables.prepare import prepare

NAMES = ["hillstrom", "movielens", "permuted_mnist"]


def settings(*words):
    return settings_of(composed(as_overrides(typed(words)))).data


def opened(*words):
    return open_dataset(settings(*words), {})


def sizes(data):
    return [len(split) for split in (data.train, data.val, data.test)]


def idx(array):
    return gzip.compress(struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes())


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr(pooch, "HTTPDownloader", refuse)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYTASK_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def made_up(home, monkeypatch):
    """Tiny files in each published layout, with the expected sizes shrunk to suit."""
    rng = np.random.default_rng(0)
    files = {
        "hillstrom/hillstrom.csv": (",".join(hillstrom.COLUMNS) + "\n1,low,2.5,1,0,Town,0,Post,None,1,0,0\n").encode(),
        "ml-100k/u.data": b"2\t1\t5\t86400\n1\t2\t3\t0\n2\t2\t1\t0\n",
        "ml-100k/u.user": b"1|20|F|baker|01234\n2|40|M|pilot|A1B2C\n",
        "ml-100k/u.genre": b"Sad|0\nFunny|1\n\n",
        "ml-100k/u.item": "1|Café|01-Jan-1990||link|1|1\n2|Undated||||0|1\n".encode("latin-1"),
    }
    for part, rows in (counts := {"train": 60, "t10k": 20}).items():
        files[f"mnist/{part}-images-idx3-ubyte.gz"] = idx(rng.integers(0, 2, (rows, 3, 3), np.uint8))
        files[f"mnist/{part}-labels-idx1-ubyte.gz"] = idx(np.arange(rows, dtype=np.uint8) % 10)
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(content)
    for module, shrunk in (
        (hillstrom, {"ROWS": 1}),
        (movielens, {"RATINGS": 3, "USERS": 2, "ITEMS": 2, "GENRES": 2}),
        (mnist, {"IMAGES": counts, "SIDE": 3, "PIXELS": mnist.PIXELS[:9]}),
    ):
        for name, value in shrunk.items():
            monkeypatch.setattr(module, name, value)
    return home


@pytest.mark.parametrize("name", NAMES)
def test_a_config_needs_no_files_and_a_run_says_where_to_get_them(name, home):
    chosen = settings(f"data={name}")
    assert not home.exists()
    with pytest.raises(PolytaskError, match="Cannot download http.*: no network") as raised:
        open_dataset(chosen, {})
    assert str(home) in str(raised.value)


@pytest.mark.parametrize("name", ["synthetic", "permuted_mnist"])
def test_the_yaml_has_the_functions_defaults(name):
    written = yaml.safe_load((CONF / "data" / f"{name}.yaml").read_text())
    defaults = {key: default for key, (_, default) in DATASETS.fields(name).items()}
    assert defaults and written.items() >= defaults.items()


@pytest.mark.parametrize(
    ("name", "file", "damage"),
    [
        ("hillstrom", "hillstrom/hillstrom.csv", lambda content: b""),
        ("hillstrom", "hillstrom/hillstrom.csv", lambda content: b"<html>\n</html>\n"),
        ("hillstrom", "hillstrom/hillstrom.csv", lambda content: content.splitlines(keepends=True)[0]),
        ("hillstrom", "hillstrom/hillstrom.csv", lambda content: content.replace(b"2.5", b"")),
        ("movielens", "ml-100k/u.data", lambda content: content[:-5]),
        ("movielens", "ml-100k/u.data", lambda content: b"9" + content),
        ("movielens", "ml-100k/u.user", lambda content: b"9" + content),
        ("movielens", "ml-100k/u.genre", lambda content: bytes(range(256))),
        ("movielens", "ml-100k/u.item", lambda content: content.replace(b"1990", b"soon")),
        ("permuted_mnist", "mnist/t10k-images-idx3-ubyte.gz", lambda content: content[:-12]),
        ("permuted_mnist", "mnist/t10k-images-idx3-ubyte.gz", lambda content: content[:10] + b"\xff" * 40),
        ("permuted_mnist", "mnist/train-images-idx3-ubyte.gz", gzip.decompress),
        ("permuted_mnist", "mnist/train-labels-idx1-ubyte.gz", lambda content: idx(np.zeros(59, np.uint8))),
    ],
)
def test_a_damaged_file_is_named_in_one_line(made_up, name, file, damage):
    (made_up / file).write_bytes(damage((made_up / file).read_bytes()))
    with pytest.raises(PolytaskError) as raised:
        DATASETS[name]()
    assert str(raised.value).startswith(f"{made_up / file} is damaged") and str(raised.value).isprintable()


def test_movielens_joins_each_rating_with_its_user_and_film(made_up):
    assert movielens.movielens()["path"].to_pydict() == {
        "user_id": [2, 1, 2],
        "item_id": [1, 2, 2],
        "rating": [5, 3, 1],
        "rated_at": list(pd.to_datetime(["1970-01-02", "1970-01-01", "1970-01-01"])),
        "age": [40, 20, 40],
        "gender": ["M", "F", "M"],
        "occupation": ["pilot", "baker", "pilot"],
        "zip_code": ["A1B2C", "01234", "A1B2C"],
        "release_year": [1990, None, None],
        "genres": [["Sad", "Funny"], ["Funny"], ["Funny"]],
    }


@real_data("ml-100k")
def test_movielens_by_row():
    with pytest.warns(DataWarning, match="'user_id' looks like an id.*similar 'age'"):
        data = prepare(*opened("data=movielens"))
    assert sizes(data) == [63_000, 7_000, 30_000]
    assert [(task.name, task.kind) for task in data.schema.targets] == [("like", "binary"), ("age", "regression")]
    like, age = np.concatenate([split.values for split in (data.train, data.val, data.test)]).T
    assert like.sum() == 55_375 and (age.min(), age.max()) == (0, 1)
    roles = data.transform.columns
    assert [roles[name] for name in ("user_id", "item_id", "genres")] == ["categorical", "categorical", "list"]
    assert set(data.left_out) == {"rating", "age"}


@real_data("ml-100k")
def test_movielens_by_user():
    spec, frames = opened("data=movielens", "data.split.by=group", "data.split.column=user_id")
    data, user_of = prepare(spec, frames), frames["path"]["user_id"].to_numpy()
    users = [set(user_of[split.ids]) for split in (data.train, data.val, data.test)]
    assert sum(map(len, users)) == len(set.union(*users)) == 943
    assert sizes(data) == pytest.approx([63_000, 7_000, 30_000], abs=500) and "user_id" in data.left_out


@real_data("hillstrom")
def test_hillstrom_is_a_funnel_without_spend():
    data = prepare(*opened("data=hillstrom"))
    visit, conversion = np.concatenate([split.values for split in (data.train, data.val, data.test)]).T
    assert (len(visit), visit.sum(), np.nansum(conversion)) == (64_000, 9_394, 578)
    assert data.schema.targets[1].given == "visit" and (np.isnan(conversion) == (visit == 0)).all()
    assert set(data.left_out) == {"spend", "visit", "conversion"}


def test_permuted_mnist_has_a_task_per_order_and_numeric_pixels_even_of_two_values(made_up):
    data = prepare(*opened("data=permuted_mnist", "data.train_rows=50", "data.task_count=11", "data.split.val=0.2"))
    (digit,) = data.schema.targets
    assert (digit.name, digit.kind, digit.classes) == ("digit", "multiclass", tuple("0123456789"))
    assert data.schema.groups == tuple(str(task) for task in range(1, 12))
    assert data.schema.numeric == 9 and not data.schema.categorical and sizes(data) == [440, 110, 220]


def test_the_pixel_orders_are_fixed_and_distinct():
    orders = np.stack([mnist.pixel_order(task) for task in range(1, 6)])
    assert (np.sort(orders) == np.arange(784)).all() and (orders[0] == np.arange(784)).all()
    assert orders[:, 0].tolist() == [0, 193, 294, 452, 761]


@real_data("mnist")
def test_permuted_mnist_holds_the_published_images():
    frames = opened("data=permuted_mnist", "data.train_rows=100")[1]
    for key, part, rows, first in (("path", "train", 100, [5, 0, 4]), ("test_path", "t10k", 10_000, [7, 2, 1])):
        content = gzip.decompress((data_home() / f"mnist/{part}-images-idx3-ubyte.gz").read_bytes())
        images = np.frombuffer(content[16:], np.uint8).reshape(-1, 784)[:rows]
        tasks = dict(list(frames[key].to_pandas().groupby("task")))
        assert list(tasks) == [1, 2, 3, 4, 5]
        for task, frame in tasks.items():
            assert np.array_equal(frame[list(mnist.PIXELS)].to_numpy(), images[:, mnist.pixel_order(task)])
            assert frame["digit"].tolist()[:3] == first
