"""Lightning's Trainer. In the variant "reload", it makes a new Loader for each epoch, as a DataLoader."""

import lightning
import the_run as run
import torch

import shardstore as ss


def in_variant(loader):
    return loader.as_dataloader() if run.VARIANT == "reload" else loader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(259, 1)

    def train_dataloader(self):
        return in_variant(ss.Loader(run.mixture(), run.BATCH_SIZE))

    def val_dataloader(self):
        return in_variant(run.validation_loader())

    def training_step(self, batch):
        run.log("train", batch["input_ids"])
        return self.embedding(batch["input_ids"]).sum()

    def on_train_batch_end(self, *_):
        if self.global_step == run.LAST_STEP:
            self.trainer.save_checkpoint(run.CHECKPOINT)
            raise SystemExit(0)

    def on_validation_start(self):
        self.validated = []

    def validation_step(self, batch):
        self.validated.append(batch)

    def on_validation_end(self):
        if not self.trainer.sanity_checking:
            run.validate(self.validated)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False)
reloading = {"reload_dataloaders_every_n_epochs": int(run.VARIANT == "reload")}
trainer = lightning.Trainer(
    accelerator="cpu", devices=run.WORLD_SIZE, strategy="ddp", max_epochs=run.EPOCHS, **reloading, **quiet
)
trainer.fit(Model(), ckpt_path=run.CHECKPOINT if run.IS_RESUMED else None)
