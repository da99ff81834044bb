"""Trains a small Llama in a loop of its own under Accelerate, and generates from it."""

import os
import time

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM, get_linear_schedule_with_warmup

set_seed(int(os.environ.get("SEED", "0")))
accelerator = Accelerator(gradient_accumulation_steps=2)
# Each row counts up, from any start, in strides of 1 or 2.
rows = (torch.randint(64, (960, 1)) + torch.randint(1, 3, (960, 1)) * torch.arange(48)) % 64
config = LlamaConfig(
    vocab_size=64,
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    tie_word_embeddings=True,
    eos_token_id=None,
)
model = LlamaForCausalLM(config)
optimizer = torch.optim.AdamW(model.parameters(), 4e-3)
model, optimizer, loader, scheduler = accelerator.prepare(
    model,
    optimizer,
    DataLoader(rows, batch_size=12, shuffle=True),
    get_linear_schedule_with_warmup(optimizer, 4, 50),
)

start = time.perf_counter()
for batch in loader:
    with accelerator.accumulate(model):
        accelerator.backward(model(batch, labels=batch).loss)
        if accelerator.sync_gradients:
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
print(f"trained in {time.perf_counter() - start:.3f} s")

accelerator.save_state("state")
model.eval()
print(model.generate(rows[:1, :6].to(accelerator.device), max_new_tokens=6).tolist())
with torch.no_grad():
    loss = model(rows[:64].to(accelerator.device), labels=rows[:64].to(accelerator.device)).loss
print(f"final loss: {loss.item()}")
assert loss < 1.5
