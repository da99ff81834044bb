"""Fine-tunes a chat model with TRL's `SFTTrainer` and LoRA, and then generates text with it.

It is an ordinary TRL script with the trainer's default settings, which are bfloat16 autocast and
activation checkpointing. It needs `pip install trl peft`, and downloads a model of 270 MB.

    python examples/fine_tune_language_model.py                            # on markstep
    MARKSTEP_MEMORY_BUDGET=8GiB python examples/fine_tune_language_model.py
    USE_TORCH_XLA=0 python examples/fine_tune_language_model.py            # in plain PyTorch
"""

import argparse
import json
import random
import statistics
import tempfile
import time

import torch
import transformers
from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer


def conversations(count):
    """Requests to sort lists of different lengths, with their answers."""
    draw = random.Random(0)
    for _ in range(count):
        numbers = draw.sample(range(100), draw.randint(3, 16))
        yield {
            "prompt": [{"role": "user", "content": f"Sort these numbers: {numbers}"}],
            "completion": [{"role": "assistant", "content": f"In order: {sorted(numbers)}"}],
        }


class Timer(transformers.TrainerCallback):
    def __init__(self):
        self.times = []

    def on_log(self, *args, logs, **kwargs):
        if "loss" in logs:
            self.times.append(time.perf_counter())


def seconds_per_token(model, tokenizer, count):
    inputs = tokenizer.apply_chat_template(
        next(conversations(1))["prompt"], add_generation_prompt=True, return_tensors="pt"
    ).to(model.device)
    start = time.perf_counter()
    tokens = model.generate(**inputs, do_sample=False, min_new_tokens=count, max_new_tokens=count)
    print(tokenizer.decode(tokens[0, -count:].tolist()))
    return (time.perf_counter() - start) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=48, help="how many to generate")
    parser.add_argument("--float32", action="store_true", help="switch autocast off")
    flags = parser.parse_args()

    torch.manual_seed(0)
    timer = Timer()
    with tempfile.TemporaryDirectory() as folder:
        # With no accelerator, transformers accepts bfloat16 only if it is told to use the CPU.
        settings = SFTConfig(
            folder,
            max_steps=flags.steps,
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=not transformers.is_torch_xla_available(),
            bf16=not flags.float32,
        )
        trainer = SFTTrainer(
            flags.model,
            settings,
            train_dataset=Dataset.from_list(list(conversations(8 * flags.steps))),
            peft_config=LoraConfig(target_modules="all-linear"),
            callbacks=[timer],
        )
        trainer.train()
    steps = [end - start for start, end in zip(timer.times, timer.times[1:], strict=False)]
    report = {
        "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
        "step_seconds": statistics.mean(steps[1:] or steps),
    }
    if flags.tokens:
        model = trainer.model.merge_and_unload().eval()
        report["token_seconds"] = seconds_per_token(model, trainer.processing_class, flags.tokens)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
