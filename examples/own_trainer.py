"""Train polytask's module on a table with your own Lightning Trainer and Lightning's stock callbacks."""

import lightning
import numpy as np
import pandas as pd
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import polytask

random = np.random.default_rng(0)
shop = pd.DataFrame({"visits": random.integers(0, 20, 2000), "city": random.choice(["Oslo", "Lima", "Pune"], 2000)})
shop["clicked"] = shop.visits + random.normal(0, 4, 2000) > 10
shop["spend"] = 30 * shop.visits + 200 * (shop.city == "Oslo") + random.normal(0, 80, 2000)

data = polytask.TableDataModule(shop, targets=["clicked", "spend"], batch_size=128)
module = polytask.MultiTaskModule.from_data(data, model="mmoe", weighting="uncertainty", scheduler="cosine")
trainer = lightning.Trainer(
    max_epochs=20,
    callbacks=[
        EarlyStopping("val/score", mode="max"),
        ModelCheckpoint(monitor="val/score", mode="max"),
        LearningRateMonitor(),
    ],
    logger=CSVLogger("logs"),
    log_every_n_steps=10,
    enable_progress_bar=False,
)
trainer.fit(module, datamodule=data)

(test,) = trainer.test(module, datamodule=data, ckpt_path="best", verbose=False)  # also loads the best weights
print(f"clicked: AUC {test['test/auc/clicked']:.3f}    spend: R2 {test['test/r2/spend']:.3f}")

module.predictor().save("saved")
print(polytask.load("saved").predict({"visits": [2, 17], "city": ["Lima", "Oslo"]}).round(2))
