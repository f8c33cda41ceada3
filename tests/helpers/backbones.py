"""Tables with text, images and vectors, and quick fits on them."""

import io

import numpy as np
import pandas as pd
import torch
from PIL import Image
from support import quick_fit

from polytask.tables.scoring import opened, stream_inputs

WORDS = ["good", "bad", "very", "not", "it", "was", "fine", "the", "food"]
SMALL = {"name": "shared_bottom", "hidden": [16], "tower": [8]}
TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def reviews(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    texts = pd.Series([" ".join(rng.choice(WORDS, rng.integers(1, 7))) for _ in range(rows)])
    labels = {"liked": texts.str.contains("good"), "long": texts.str.count(" ")}
    return pd.DataFrame({"review": texts.mask(rng.random(rows) < 0.03), "x": rng.normal(size=rows), **labels})


def encoded(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def photos(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    colours = rng.integers(0, 200, (rows, 3))
    pixels = (colours[:, None, None] + rng.integers(0, 55, (rows, 20, 26, 3))).astype(np.uint8)
    cells = [None, *(encoded(Image.fromarray(each)) for each in pixels[1:])]
    return pd.DataFrame({"photo": cells, "red": colours[:, 0] > colours[:, 2], "green": colours[:, 1] * 1.0})


def fit_text(backbone, frame=None, epochs=3, text=(), **settings):
    frame, encoder = reviews() if frame is None else frame, {"text": {"model": backbone, **dict(text)}}
    tasks = ["liked", {"name": "long", "kind": "regression"}]
    return quick_fit(frame, tasks=tasks, epochs=epochs, text="review", encoder=encoder, **{"model": SMALL} | settings)


def fit_images(backbone, frame=None, epochs=3, image=(), **settings):
    frame, encoder = photos() if frame is None else frame, {"image": {"model": backbone, **dict(image)}}
    return quick_fit(
        frame, ["red", "green"], epochs, image_columns="photo", encoder=encoder, **{"model": SMALL} | settings
    )


def vectors_of(model, rows):
    with opened(rows, model.transform, {}, every_row=True) as table:
        return torch.cat([each["vectors"] for each in stream_inputs(table, model.schema, model.transform)])


def with_vectors(rows=200):
    x = np.random.default_rng(0).normal(size=(rows, 5)).astype(np.float32)
    return pd.DataFrame({"v": [None, *x[1:]], "y": x[:, 0] - x[:, 3]})
