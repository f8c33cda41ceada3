"""Defines the settings `encoder.text` and `encoder.image`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from polytask.core.settings import Count, Natural, Positive, Record


class BackboneSettings(Record):
    model: str | None = None  # a name on the hub, or a folder
    mode: Literal["features", "finetune"] = "features"
    # For fine-tuning:
    lr: Positive = 5e-5
    warmup: Natural = 30  # steps
    layers: Count | None = None  # how many of the top ones move; null for all

    @property
    def is_tuned(self) -> bool:
        return self.mode == "finetune"

    @model_validator(mode="after")
    def _has_a_model_to_tune(self) -> Self:
        if self.is_tuned and not self.model:
            raise ValueError("mode=finetune needs a backbone: set encoder.text.model, or encoder.image.model.")
        return self


class TextSettings(BackboneSettings):
    length: Annotated[int, Field(ge=4, le=8192)] = 256  # tokens, unless the backbone takes fewer


class ImageSettings(BackboneSettings):
    model: str = "facebook/dinov2-small"
    lr: Positive = 2e-5
    size: Annotated[int, Field(ge=16, le=1024)] | None = None  # pixels a side; null for the backbone's own
    augment: bool | Literal["mirror"] = True  # true shifts each picture a little; mirror also mirrors half of them


class Backbones(Record):
    """Holds the backbones' settings by column role. Every encoder takes them, and the data is prepared with them."""

    text: TextSettings = TextSettings()
    image: ImageSettings = ImageSettings()

    @property
    def changed(self) -> list[str]:
        """Returns the roles whose settings are not the defaults."""
        return [role for role, settings in self if settings != Backbones.model_fields[role].default]

    @property
    def tuned(self) -> list[str]:
        return [role for role, settings in self if settings.is_tuned]
