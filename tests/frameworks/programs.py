"""Each framework trains, evaluates, saves and resumes: `python programs.py NAME REPLICAS FOLDER`.

A run that stops half way and resumes must end as one that goes straight on, on every replica.
"""

import os
import sys
from pathlib import Path

os.environ["CPU_NUM_DEVICES"] = sys.argv[2]

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.parallel_loader as pl
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr

REPLICAS, FOLDER = int(sys.argv[2]), Path(sys.argv[3])


def data(shape=(8,)):
    inputs = torch.randn(128, *shape, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(128) % 4 // 2
    return TensorDataset(inputs + 2 * labels.view(-1, *[1] * len(shape)) - 1, labels)


def shard(dataset):
    sampler = DistributedSampler(dataset, xr.world_size(), xr.global_ordinal(), shuffle=False)
    return DataLoader(dataset, 16, sampler=sampler)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 2))


def weights(model):
    assert xr.world_size() == REPLICAS
    assert {each.device.type for each in model.parameters()} == {"xla"}
    own = [each.detach().cpu() for each in model.parameters()]
    for other in xm.mesh_reduce("weights", own, list):
        torch.testing.assert_close(other, own, rtol=0, atol=0)
    return own


def check(run):
    """`run(folder, epochs, resumes)` gives the weights and the accuracy."""
    straight, accuracy = run(FOLDER / "straight", 2, False)
    half, _ = run(FOLDER / "resumed", 1, False)
    resumed, _ = run(FOLDER / "resumed", 2, True)
    torch.testing.assert_close(resumed, straight)
    assert not torch.equal(half[-1], straight[-1])
    assert accuracy > 0.9, accuracy


def on_replicas(run):
    xmp.spawn(lambda _: check(run), start_method="fork")


def accelerate():
    from accelerate import Accelerator
    from accelerate.utils import gather_object

    def run(folder, epochs, resumes):
        accelerator, model = Accelerator(), network()
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(data(), 16))
        if resumes:
            accelerator.load_state(folder)
        for _ in range(resumes, epochs):
            for inputs, labels in loader:
                optimizer.zero_grad()
                accelerator.backward(functional.cross_entropy(model(inputs), labels))
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
        accelerator.save_state(folder)
        accelerator.wait_for_everyone()
        hits = [
            accelerator.gather_for_metrics((model(x).argmax(1) == y).float()) for x, y in loader
        ]
        assert len(torch.cat(hits)) == 128
        names = gather_object([f"rank {accelerator.process_index}"])
        assert names == [f"rank {n}" for n in range(accelerator.num_processes)]
        return weights(model), torch.cat(hits).mean().item()

    on_replicas(run)


def transformers():
    import transformers

    rows = [
        {"input_ids": [1 + n % 4 // 2, 3 + n % 5, 3 + n % 7], "labels": n % 4 // 2}
        for n in range(128)
    ]
    config = transformers.DistilBertConfig(
        vocab_size=10, dim=16, hidden_dim=32, n_layers=1, n_heads=2
    )

    def run(folder, epochs, resumes):
        torch.manual_seed(0)
        model = transformers.DistilBertForSequenceClassification(config)
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=epochs,
            learning_rate=0.01,
            lr_scheduler_type="constant",
            per_device_train_batch_size=4,
            save_strategy="epoch",
            report_to=[],
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        trainer.train(resume_from_checkpoint=resumes)
        found = trainer.predict(rows)
        return weights(model), (found.predictions.argmax(1) == found.label_ids).mean()

    on_replicas(run)


def lightning():
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self, folder):
            super().__init__()
            self.net, self.folder = network(), folder

        def training_step(self, batch, _):
            return functional.cross_entropy(self.net(batch[0]), batch[1])

        def validation_step(self, batch, _):
            hits = self.net(batch[0]).argmax(1) == batch[1]
            self.log("accuracy", hits.float().mean(), sync_dist=True)

        def on_train_end(self):
            xm.save(weights(self), self.folder / "weights.pt")

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.02)

    def run(folder, epochs, resumes):
        saved = next(folder.rglob("epoch*.ckpt")) if resumes else None
        trainer = lightning.Trainer(
            accelerator="tpu",
            max_epochs=epochs,
            default_root_dir=folder,
            logger=False,
            enable_progress_bar=False,
        )
        loader = DataLoader(data(), 16)
        trainer.fit(Classifier(folder), loader, loader, ckpt_path=saved)
        return torch.load(folder / "weights.pt"), trainer.callback_metrics["accuracy"]

    check(run)


def ignite():
    import ignite.distributed as idist
    from ignite import engine, handlers, metrics

    def run(folder, epochs, resumes):
        model = idist.auto_model(network())
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        loader = idist.auto_dataloader(data(), batch_size=16, shuffle=False)
        trainer = engine.create_supervised_trainer(
            model, optimizer, functional.cross_entropy, idist.device()
        )
        state = {"model": model, "optimizer": optimizer, "trainer": trainer}
        if resumes:
            handlers.Checkpoint.load_objects(state, next(folder.glob("*.pt")))
            trainer.state.max_epochs = epochs
        saver = handlers.DiskSaver(folder, require_empty=False)
        trainer.add_event_handler(engine.Events.COMPLETED, handlers.Checkpoint(state, saver))
        trainer.run(loader, max_epochs=epochs)
        evaluator = engine.create_supervised_evaluator(
            model, {"a": metrics.Accuracy()}, idist.device()
        )
        return weights(model), evaluator.run(loader).metrics["a"]

    idist.spawn("xla-tpu", lambda _: check(run), (), nproc_per_node=REPLICAS, start_method="fork")


def timm():
    import timm.optim
    import timm.utils

    def run(folder, epochs, resumes):
        torch.manual_seed(0)
        model = timm.create_model("test_convnext", num_classes=2).to("xla")
        optimizer = timm.optim.create_optimizer_v2(model, "lamb", lr=0.02, weight_decay=0.01)
        average = timm.utils.ModelEmaV3(model, 0.5)
        if resumes:
            for part, state in zip(
                (model, optimizer, average), torch.load(f"{folder}.pt"), strict=True
            ):
                part.load_state_dict(state)
        loader = pl.MpDeviceLoader(shard(data((3, 32, 32))), "xla")
        for _ in range(resumes, epochs):
            for images, labels in loader:
                optimizer.zero_grad()
                functional.cross_entropy(model(images), labels).backward()
                xm.optimizer_step(optimizer)
                average.update(model)
        xm.save([part.state_dict() for part in (model, optimizer, average)], f"{folder}.pt")
        hits = torch.cat([model(images).argmax(1) == labels for images, labels in loader])
        return weights(average), hits.float().mean().item()

    on_replicas(run)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    torch_xla.sync(wait=True)
