"""Put PLE and PCGrad on top of your own convolutional network, and train it on your own DataLoader of images."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader

import polytask

torch.manual_seed(0)
digits = load_digits()
images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
rows = []
for number, (image, digit) in enumerate(zip(images, digits.target, strict=True)):
    labels = {"digit": digit, "odd": digit % 2 if number % 3 else -1, "ink": image.mean()}  # -1: no label
    rows.append((image, labels))
train, val = DataLoader(rows[:1400], batch_size=64, shuffle=True), DataLoader(rows[1400:], batch_size=256)

backbone = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU(), nn.Flatten())
module = polytask.MultiTaskModule.from_backbone(
    backbone,
    width=256,
    tasks=[
        {"name": "digit", "kind": "multiclass", "classes": 10},
        {"name": "odd", "kind": "binary"},
        {"name": "ink", "kind": "regression", "mean": 0.3, "scale": 0.03},
    ],
    model="ple",
    gradients="pcgrad",
    optimizer={"lr": 0.005},
)
trainer = lightning.Trainer(max_epochs=8, logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(module, train, val)

for name in ("val/accuracy/digit", "val/auc/odd", "val/r2/ink"):
    print(f"{name} {trainer.callback_metrics[name]:.3f}")
print("predicted", module(images[-8:])["digit"].argmax(1).tolist())
print("true     ", digits.target[-8:].tolist())
