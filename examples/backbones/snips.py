"""An intent for each sentence and a slot tag for each word, on one pretrained text encoder.

polytask train config=examples/backbones/snips.yaml
polytask train config=examples/backbones/snips.yaml backbone.lora=32 optimizer.backbone_lr=0.002 trainer.max_epochs=4
"""

import pandas as pd
import torch
import torchmetrics
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import AutoModel, AutoTokenizer


class Encoder(nn.Module):
    """Returns a vector for each token, and their mean. With `lora`, only adapters of that rank train."""

    def __init__(self, model: str, lora: int = 0) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained(model, add_pooling_layer=False).train()
        if lora:
            import peft

            self.model = peft.get_peft_model(
                self.model, peft.LoraConfig(r=lora, lora_alpha=2 * lora, target_modules="all-linear")
            )

    def forward(self, x: dict[str, Tensor]) -> dict[str, Tensor]:
        tokens, mask = self.model(**x).last_hidden_state, x["attention_mask"][..., None]
        return {"tokens": tokens, "pooled": (tokens * mask).sum(1) / mask.sum(1)}


def loaders(path: str, model: str, batch_size: int) -> dict[str, DataLoader]:
    frame, tokenizer = pd.read_parquet(path), AutoTokenizer.from_pretrained(model)
    slots = sorted({tag[2:] for tags in frame["slots"] for tag in tags} - {""})
    tag_index = {tag: index for index, tag in enumerate(["O", *(f"{side}-{slot}" for slot in slots for side in "BI")])}
    frame["intent"] = pd.factorize(frame["intent"], sort=True)[0]

    def collate(rows: list[dict]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        x = tokenizer([list(row["words"]) for row in rows], is_split_into_words=True, padding=True, return_tensors="pt")
        tags = torch.full_like(x["input_ids"], -1)  # only a word's first token has a label
        for at, row in enumerate(rows):
            for word, tag in enumerate(row["slots"]):
                if tokens := x.word_to_tokens(at, word):  # a stray sign may have none
                    tags[at, tokens.start] = tag_index[tag]
        return dict(x), {"intent": torch.tensor([row["intent"] for row in rows]), "slots": tags}

    return {
        split: DataLoader(
            frame[frame["part"] == part].to_dict("records"), batch_size, part == "train", collate_fn=collate
        )
        for split, part in {"train": "train", "val": "dev", "test": "test"}.items()
    }


def spans(tags: list[int]) -> set[tuple[int, int, int]]:
    """Returns each slot's first word, last word and type. Odd tags begin a slot, and even ones continue it."""
    found: list[list[int]] = []
    for word, tag in enumerate(tags):
        if tag and tag % 2 == 0 and found and found[-1][1:] == [word - 1, (tag + 1) // 2]:
            found[-1][1] = word
        elif tag:
            found.append([word, word, (tag + 1) // 2])
    return set(map(tuple, found))


class SlotF1(torchmetrics.Metric):
    """Counts a slot as right if its type and both of its ends are, as the CoNLL evaluation does."""

    higher_is_better = True
    whole_rows = True  # it needs the sentences, and not only their labelled tokens

    def __init__(self) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(2), "sum")

    def update(self, predicted: Tensor, labels: Tensor) -> None:
        for decided, true in zip(predicted.argmax(2), labels, strict=True):
            ours, theirs = spans(decided[true >= 0].tolist()), spans(true[true >= 0].tolist())
            self.counts += self.counts.new_tensor([2 * len(ours & theirs), len(ours) + len(theirs)])

    def compute(self) -> Tensor:
        return self.counts[0] / self.counts[1]
