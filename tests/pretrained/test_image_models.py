"""Image backbones of other builds than a plain vision transformer, and augmentation."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from backbones import TINY, encoded, fit_images, photos, vectors_of
from PIL import Image

PATCHES = {"image_size": 16, "patch_size": 4, "intermediate_size": 16, **TINY}
SIZE = {"size": {"height": 16, "width": 16}}


def masked_autoencoder():
    def vectors(model, pixels):
        model.config.mask_ratio = 0.0
        return model(pixels).last_hidden_state[:, 0]

    return transformers.ViTMAEModel(transformers.ViTMAEConfig(**PATCHES)), vectors


def feature_map():
    sizes = {"hidden_sizes": [8, 12], "patch_sizes": [3, 3], "strides": [2, 2], "sr_ratios": [1, 1]}
    config = transformers.SegformerConfig(
        num_encoder_blocks=2, depths=[1, 1], num_attention_heads=[1, 1], mlp_ratios=[1, 1], **sizes
    )
    return transformers.SegformerModel(config), lambda model, pixels: model(pixels).last_hidden_state.mean((2, 3))


def no_class_token():
    model = transformers.IJepaModel(transformers.IJepaConfig(**PATCHES))
    return model, lambda model, pixels: model(pixels).last_hidden_state.mean(1)


def untrained_pooler():
    model = transformers.ViTModel(transformers.ViTConfig(**PATCHES), add_pooling_layer=False)
    return model, lambda model, pixels: model(pixels).last_hidden_state[:, 0]


@pytest.mark.parametrize(
    ("build", "processor_name"),
    [(masked_autoencoder, "ViT"), (feature_map, "ViT"), (no_class_token, "ViT"), (untrained_pooler, "EfficientNet")],
)
def test_a_vector_is_of_the_whole_picture_as_its_processor_scales_it(build, processor_name):
    torch.manual_seed(0)
    (model, vectors), frame = build(), photos(60)
    processor = getattr(transformers, f"{processor_name}ImageProcessorPil")(**SIZE)
    model.eval().save_pretrained("own")
    processor.save_pretrained("own")
    pixels = processor([Image.open(io.BytesIO(content)) for content in frame.photo[1:4]], return_tensors="pt")
    found = vectors_of(fit_images("own", frame, model="ridge"), frame[1:4])
    torch.testing.assert_close(found, vectors(model, pixels["pixel_values"]), atol=1e-4, rtol=0)


def test_a_fine_tuned_masked_autoencoder_predicts_the_same_each_time():
    masked_autoencoder()[0].save_pretrained("own")
    transformers.ViTImageProcessorPil(**SIZE).save_pretrained("own")
    model = fit_images("own", epochs=1, image={"mode": "finetune"})
    assert model.predict(photos(9)).equals(model.predict(photos(9)))


@pytest.mark.slow
def test_fine_tuning_tells_left_from_right_unless_it_is_asked_to_mirror():
    torch.manual_seed(0)
    config = transformers.ViTConfig(**PATCHES | {"patch_size": 16})
    transformers.ViTModel(config).save_pretrained("own")
    transformers.ViTImageProcessorPil(**SIZE).save_pretrained("own")
    random = np.random.default_rng(0)
    left, right = random.integers(0, 256, (2, 300), np.uint8)
    pictures = [Image.fromarray(np.tile(np.repeat(pair, 8), (16, 1))) for pair in zip(left, right, strict=True)]
    frame = pd.DataFrame({"photo": map(encoded, pictures), "red": left > right, "green": left * 1.0 - right})

    def r2(**augment):
        tuning = {"mode": "finetune", "lr": 0.003, "warmup": 0, **augment}
        return fit_images("own", frame, 8, image=tuning, batch_size=16).metrics["test"]["green"]["r2"]

    assert r2() > 0.7
    assert r2(augment="mirror") < 0.4
