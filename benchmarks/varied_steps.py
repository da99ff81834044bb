"""Times steps that are small, change their shapes or read results, each against its peer.

Each run is a new process, and the engines take turns. Rows whose shapes change start with no
compiled program and see no batch twice, so they count compiling. Two rows need `transformers`, and
download their models.
"""

import argparse
import contextlib
import functools
import random
import subprocess
import sys
import time

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

from markstep._bench import workloads

WARM_UP_STEPS = 5


class Engine:
    def __init__(self, name):
        self.device, self.sync, self.wait = "cpu", lambda: None, lambda: None
        if name not in ("eager", "inductor"):
            import torch_xla

            self.device, self.sync = torch_xla.device(), torch_xla.sync
            self.wait = functools.partial(torch_xla.sync, wait=True)
        self.name = name

    def compiled(self, function):
        is_backend = self.name in ("inductor", "openxla")
        return torch.compile(function, backend=self.name) if is_backend else function

    def seconds_each(self, step, batches):
        start = time.perf_counter()
        for batch in batches:
            step(*batch)
        self.wait()
        return (time.perf_counter() - start) / len(batches)

    def trainer(self, model, optimizer, loss_of, most_norm=None):
        loss_of, update = self.compiled(loss_of), self.compiled(optimizer.step)
        lowers = self.name == "bfloat16"

        def step(*batch):
            optimizer.zero_grad()
            with torch.autocast("xla", torch.bfloat16) if lowers else NO_CONTEXT:
                loss = loss_of(*batch)
            if self.name == "read-early":
                loss.item()
            loss.backward()
            if most_norm:
                nn.utils.clip_grad_norm_(model.parameters(), most_norm)
            update()
            if self.name == "read-late":
                loss.item()
            self.sync()

        return step


def classifier_step(engine, name):
    work = workloads.build(name, None, None)
    model = work.model.to(engine.device)
    optimizer = work.make_optimizer(model.parameters())
    step = engine.trainer(model, optimizer, lambda x, y: functional.cross_entropy(model(x), y))
    return lambda x, y: step(x.to(engine.device), y.to(engine.device)), (work.inputs, work.labels)


def fixed_shapes(name, count, engine):
    step, batch = classifier_step(engine, name)
    engine.seconds_each(step, [batch] * WARM_UP_STEPS)
    return min(engine.seconds_each(step, [batch] * count) for _ in range(4))


def new_batch_sizes(engine):
    step, _ = classifier_step(engine, "mnist")
    sizes = random.sample(range(32, 224), 192)
    batches = [(torch.randn(size, 1, 28, 28), torch.randint(10, (size,))) for size in sizes]
    return engine.seconds_each(step, batches)


def tagger(engine):
    model = nn.ModuleList(
        [nn.Embedding(5000, 64), nn.LSTM(64, 128, bidirectional=True), nn.Linear(256, 17)]
    ).to(engine.device)

    def loss_of(words, tags, lengths):
        embed, lstm, head = model
        rows = embed(words.to(engine.device))
        states = lstm(rnn.pack_padded_sequence(rows, lengths, enforce_sorted=False))[0]
        logits = head(rnn.pad_packed_sequence(states)[0])
        return functional.cross_entropy(logits.flatten(0, 1), tags.to(engine.device).flatten())

    def batch():
        lengths = torch.randint(5, 40, (32,))
        words = rnn.pad_sequence([torch.randint(5000, (length,)) for length in lengths])
        tags = rnn.pad_sequence([torch.randint(17, (length,)) for length in lengths], False, -100)
        return words, tags, lengths

    step = engine.trainer(model, torch.optim.Adam(model.parameters()), loss_of, most_norm=1)
    return engine.seconds_each(step, [batch() for _ in range(80)])


def pretrained(kind, name, engine):
    import transformers

    model = getattr(transformers, kind).from_pretrained(name)
    for weight in model.parameters():
        weight.data = weight.data.clone()  # Out of the mapped file, before any timing.
    return model.to(engine.device)


def distilbert(engine):
    name = "distilbert/distilbert-base-uncased"
    model = pretrained("AutoModelForSequenceClassification", name, engine).train()

    def loss_of(*batch):
        tokens, mask, labels = (each.to(engine.device) for each in batch)
        return model(tokens, attention_mask=mask, labels=labels).loss

    def batch(longest):
        lengths = torch.cat([torch.randint(8, longest, (7,)), torch.tensor([longest])])
        mask = (torch.arange(longest) < lengths[:, None]).long()
        return torch.randint(1000, 30000, mask.shape) * mask, mask, torch.randint(2, (8,))

    step = engine.trainer(model, torch.optim.AdamW(model.parameters(), 2e-5), loss_of, most_norm=1)
    return engine.seconds_each(step, [batch(n) for n in random.sample(range(24, 72), 10)])


def generation(engine):
    """Returns the time for each token."""
    model, count = pretrained("AutoModelForCausalLM", "distilbert/distilgpt2", engine).eval(), 96
    prompt = torch.randint(1000, 30000, (1, 12)).to(engine.device)
    options = {"max_new_tokens": count, "min_new_tokens": count, "pad_token_id": 0}

    def generate():
        model.generate(prompt, attention_mask=torch.ones_like(prompt), **options).cpu()

    return engine.seconds_each(generate, [()]) / count


NO_CONTEXT = contextlib.nullcontext()
mlp = functools.partial(fixed_shapes, "mlp", 500)
# The work, markstep's engine and its peer.
ROWS = {
    "mlp": (mlp, "markstep", "eager"),
    "mlp-openxla": (mlp, "openxla", "inductor"),
    "distilbert": (distilbert, "markstep", "eager"),
    "generation": (generation, "markstep", "eager"),
    "new-batch-sizes": (new_batch_sizes, "markstep", "eager"),
    "tagger": (tagger, "markstep", "eager"),
}
# These differ from the plain decoder by a few percent, so they take turns with it, step by step.
DECODER_VARIANTS = ("read-early", "read-late", "bfloat16")


def compare_decoders(turns=9):
    engines = [Engine(name) for name in ("markstep", *DECODER_VARIANTS)]
    runs = [(engine, *classifier_step(engine, "decoder"), []) for engine in engines]
    for _ in range(turns):
        for engine, step, batch, times in runs:
            times.append(engine.seconds_each(step, [batch] * 2))
    plain, *others = (min(times[2:]) for *_, times in runs)
    for name, seconds in zip(DECODER_VARIANTS, others, strict=True):
        print(f"decoder-{name:12}{1e3 * seconds:10.3f} ms {plain / seconds:6.2f}x the plain step")


def seconds_in_new_process(row, engine):
    command = [sys.executable, __file__, row, "--engine", engine]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*ROWS, "decoders"]
    parser.add_argument("rows", nargs="*", default=known, help=f"of {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=2, help="each engine's best one counts")
    parser.add_argument("--engine", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if unknown := set(flags.rows) - set(known):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    if flags.engine:
        random.seed(0)
        torch.manual_seed(0)
        print(ROWS[flags.rows[0]][0](Engine(flags.engine)))
        return
    for row in flags.rows:
        if row == "decoders":
            compare_decoders()
            continue
        engines = ROWS[row][1:]
        rounds = [[seconds_in_new_process(row, e) for e in engines] for _ in range(flags.rounds)]
        ours, peer = map(min, zip(*rounds, strict=True))
        print(f"{row:20}{1e3 * ours:10.3f} ms {peer / ours:6.2f}x {engines[1]}", flush=True)


if __name__ == "__main__":
    main()
