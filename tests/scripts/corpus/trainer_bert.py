"""Trains a small BERT with transformers' Trainer, with evaluation and checkpoints."""

import os

import torch
from sklearn.metrics import accuracy_score
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
    set_seed,
)

seed = int(os.environ.get("SEED", "0"))
set_seed(seed)


def examples(count):
    labels, ids = torch.randint(3, (count,)), torch.randint(10, 200, (count, 32))
    ids[:, 0] = 1
    ids.scatter_(1, torch.randint(1, 20, (count, 4)), (2 + labels)[:, None].expand(-1, 4))
    masks = torch.arange(32) < torch.randint(20, 33, (count, 1))
    return [
        {"input_ids": row * mask, "attention_mask": mask.long(), "labels": label}
        for row, mask, label in zip(ids, masks, labels, strict=True)
    ]


config = BertConfig(
    vocab_size=200,
    hidden_size=128,
    num_hidden_layers=2,
    num_attention_heads=4,
    intermediate_size=256,
    num_labels=3,
)
trainer = Trainer(
    model=BertForSequenceClassification(config),
    args=TrainingArguments(
        "run",
        num_train_epochs=2,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=64,
        learning_rate=1e-3,
        eval_strategy="epoch",
        save_strategy="epoch",
        load_best_model_at_end=True,
        report_to="none",
        seed=seed,
    ),
    train_dataset=examples(640),
    eval_dataset=examples(128),
    compute_metrics=lambda found: {
        "accuracy": accuracy_score(found.label_ids, found.predictions.argmax(1))
    },
)
print(f"trained in {trainer.train().metrics['train_runtime']:.3f} s")
trainer.save_model("best")
scores = trainer.evaluate()
print(f"final loss: {scores['eval_loss']}")
assert scores["eval_accuracy"] > 0.6
