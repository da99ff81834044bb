"""Times steps that are small, change their shapes or read results, each against its peer.

Each run is a new process, and the engines take turns. Rows whose shapes change start with no
compiled program and see no batch twice, so they count compiling. Some rows need `transformers` and
download their models, and one needs `stable-baselines3`.
"""

import argparse
import contextlib
import functools
import os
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


def generation(name, engine):
    """Returns the time for each token."""
    model, count = pretrained("AutoModelForCausalLM", name, engine).float().eval(), 96
    prompt = torch.randint(1000, 30000, (1, 12)).to(engine.device)
    options = {"max_new_tokens": count, "min_new_tokens": count, "pad_token_id": 0}

    def generate():
        model.generate(prompt, attention_mask=torch.ones_like(prompt), **options).cpu()

    return engine.seconds_each(generate, [()]) / count


def detection(trains, engine):
    """Faster R-CNN with a ResNet-50 and a feature pyramid. Each step has images of new sizes."""
    from torchvision.models.detection import fasterrcnn_resnet50_fpn

    sizes = {"min_size": 320, "max_size": 512, "num_classes": 21}
    model = fasterrcnn_resnet50_fpn(weights_backbone=None, **sizes).to(engine.device)

    def sample():
        height, width, count = (
            random.randint(300, 400),
            random.randint(300, 500),
            random.randint(1, 6),
        )
        corners = torch.rand(count, 2) * 180
        boxes = torch.cat([corners, corners + 20 + torch.rand(count, 2) * 100], 1)
        return torch.rand(3, height, width), boxes, torch.randint(1, 21, (count,))

    def outputs(*samples):
        images, boxes, labels = (
            [x.to(engine.device) for x in xs] for xs in zip(*samples, strict=True)
        )
        return model(
            images, [{"boxes": x, "labels": y} for x, y in zip(boxes, labels, strict=True)]
        )

    def train_loss(*samples):
        return sum(outputs(*samples).values())

    @torch.no_grad()
    def evaluate(*samples):
        return [found["boxes"].cpu() for found in outputs(*samples)]

    with torch.no_grad():
        outputs(sample(), sample())
    model.train(trains)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    step = engine.trainer(model, optimizer, train_loss) if trains else evaluate
    engine.seconds_each(step, [(sample(), sample())])
    return engine.seconds_each(step, [(sample(), sample()) for _ in range(3)])


def ppo(engine):
    """Stable-Baselines3's PPO on CartPole, with its defaults. Returns the time for each move."""
    from stable_baselines3 import PPO

    agent, moves = PPO("MlpPolicy", "CartPole-v1", device=engine.device, seed=0), 4096
    return engine.seconds_each(agent.learn, [(moves,)]) / moves


NO_CONTEXT = contextlib.nullcontext()
mlp = functools.partial(fixed_shapes, "mlp", 500)
# The work, markstep's engine and its peer.
ROWS = {
    "mlp": (mlp, "markstep", "eager"),
    "mlp-openxla": (mlp, "openxla", "inductor"),
    "distilbert": (distilbert, "markstep", "eager"),
    "generation": (functools.partial(generation, "distilbert/distilgpt2"), "markstep", "eager"),
    "generation-smollm": (
        functools.partial(generation, "HuggingFaceTB/SmolLM2-135M-Instruct"),
        "markstep",
        "eager",
    ),
    "detection": (functools.partial(detection, True), "markstep", "eager"),
    "detection-evaluation": (functools.partial(detection, False), "markstep", "eager"),
    "ppo": (ppo, "markstep", "eager"),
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
    # Otherwise transformers imports `torch_xla` for the peers too.
    variables = {"USE_TORCH_XLA": "0"} if engine in ("eager", "inductor") else {}
    done = subprocess.run(
        command, capture_output=True, text=True, check=False, env=os.environ | variables
    )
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
