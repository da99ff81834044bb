"""Trains each tuned kernel for a few steps on a drawn problem, and checks every step in float64.

Several steps are needed because a parameter's layout in memory changes with its first update. The
reference starts each step from the device's own values, so errors do not add up.

`make test-kernels` is a long run. To repeat a seed that it reported:

    PYTHONPATH=tests/python python tests/python/conformance/random_kernels.py --seed 123
"""

import argparse
import contextlib
import functools
import itertools
import sys
import time
from dataclasses import dataclass

import torch
from kernel_problems import FAMILIES, Dice, draw_problem

import torch_xla
from markstep._runtime.native import engine
from tolerance import NOISE_MARGIN, Reference, assert_close, largest

STEPS = 3
# A factor below 1e-38 becomes zero, and later ops may scale what was lost.
UNDERFLOW = 1e-34
THREADS = [1, 1, 2, 2, 3, 4, 5, 8, 16, 33, 64, 128]
# The bytes of L1, L2 and L3, or None for the real ones. Tiny ones cut a problem into many blocks.
CACHES = [
    None,
    None,
    (32 << 10, 512 << 10, 8 << 20),
    (64 << 10, 4 << 20, 256 << 20),
    (1 << 10, 4 << 10, 64 << 10),
    (8 << 10, 32 << 10, 1 << 20),
]
# For each dtype: the error of one op, and that allowed in a result beside its largest element.
PRECISIONS = {torch.float32: (5e-7, 2e-5), torch.bfloat16: (3e-3, 2e-2), torch.half: (4e-4, 3e-3)}


def laid_out(values, dice):
    """On the device, with its axes in some order in memory, and perhaps inside a larger tensor."""
    order = list(range(values.dim()))
    if dice.chance(0.3):
        order = order[:1] + order[2:] + order[1:2]
    elif dice.chance(0.4):
        dice.shuffle(order)
    values, part = values.permute(order), []
    for size in values.shape:
        start, step = dice.choice([(0, 1)] * 20 + [(1, 1), (0, 2), (3, 2)])
        part.append(slice(start, start + size * step, step))
    whole = values.new_full([each.stop for each in part], torch.nan)
    whole[tuple(part)] = values
    inverse = [order.index(axis) for axis in range(len(order))]
    return whole.to(torch_xla.device())[tuple(part)].permute(inverse).detach()


def in_float64(values):
    """With plain strides, since eager's own convolutions misread some on an axis of size 1."""
    return values.to(torch.float64, memory_format=torch.contiguous_format)


@dataclass
class Operand:
    on_host: torch.Tensor
    on_device: torch.Tensor
    is_learned: bool
    is_kept: bool  # From step to step.

    def with_device_strides(self):
        """On the host. In bfloat16, how well eager sums depends on the strides."""
        shape, strides = self.on_device.shape, self.on_device.stride()
        return self.on_host.new_empty_strided(shape, strides).copy_(self.on_host)


class Trial:
    def __init__(self, seed, threads=None, dtype=None):
        self.dice, self.generator = Dice(seed), torch.Generator().manual_seed(seed)
        self.problem = draw_problem(self.dice, FAMILIES[seed % len(FAMILIES)])
        drawn_dtype = torch.bfloat16 if self.dice.chance(0.1) else torch.float32
        self.dtype = dtype or drawn_dtype
        drawn_threads = self.dice.choice(THREADS)
        self.threads = threads or drawn_threads
        self.density = self.dice.choice([1, 1, 1, 1, 0.5, 0.02])
        self.varies_batch = self.dice.chance(0.25)
        self.loss = self.dice.choice(["gradient", "gradient", "sum", "square"])
        self.caches = self.dice.choice(CACHES)
        self.operands = {}

    def __str__(self):
        return (
            f"{self.problem.text}; batch {self.problem.batch}, {self.dtype},"
            f" {self.threads} threads, caches {self.caches}, density {self.density},"
            f" loss by {self.loss}"
        )

    def operand(self, name, shape, depth=1):
        """`depth` is the length of the sums that it enters, which sets its scale."""
        known = self.operands.get(name)
        if known is None or known.on_host.shape != tuple(shape):
            values = torch.randn(tuple(shape), generator=self.generator) / max(depth, 1) ** 0.5
            if name in ("x", "gradient") and self.density < 1:
                values *= torch.rand(values.shape, generator=self.generator) < self.density
            values = values.to(self.dtype)
            is_learned = name != "gradient" and self.dice.chance(0.85)
            is_kept = name != "x" or self.dice.chance(0.4)
            known = Operand(values, laid_out(values, self.dice), is_learned, is_kept)
            self.operands[name] = known
        return known

    def results(self, batch, place):
        """The result and each gradient, by name."""
        leaves = {}

        def get(name, *form):
            if name not in leaves:
                operand = self.operand(name, *form)
                leaves[name] = place(operand).detach().requires_grad_(operand.is_learned)
            return leaves[name]

        result = self.problem.compute(get, batch)
        if not result.requires_grad:
            return {"result": result}
        learned = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
        if self.loss == "gradient":
            root, gradient = result, get("gradient", result.shape)
        else:
            root, gradient = (result if self.loss == "sum" else result.square()).sum(), None
        found = torch.autograd.grad(root, list(learned.values()), gradient, allow_unused=True)
        named = zip(learned, found, strict=True)
        return {"result": result.detach()} | {name: g for name, g in named if g is not None}

    def excuse(self, batch, reference, index):
        """How far rounding and underflow alone could move one result."""
        margin = NOISE_MARGIN * reference.spread(index) + UNDERFLOW
        if self.dtype == torch.float32:
            return margin
        # With so few digits, many elements are equal and round alike, which noise does not imitate.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            eager = self.results(batch, Operand.with_device_strides)
        return margin + 2 * largest(list(eager.values())[index] - reference.results[index])

    def step(self, batch):
        """Returns False if eager refuses the drawn sizes, or the dtype cannot hold the results."""
        rounding, tolerance = PRECISIONS[self.dtype]
        try:
            reference = Reference(
                lambda: self.results(batch, lambda operand: in_float64(operand.on_host)), rounding
            )
        except (RuntimeError, ValueError, IndexError):
            return False
        # Here float16 would overflow, which the reference does not.
        if max(map(largest, reference.results)) > torch.finfo(self.dtype).max / 4:
            return False
        with kernels_on(self.threads, self.caches):
            got = self.results(batch, lambda operand: operand.on_device)
            wanted = dict(zip(got, reference.results, strict=True))
            rates = {name: 0.25 / max(largest(wanted[name]), 1) for name in list(got)[1:]}
            for name, rate in rates.items():
                self.operands[name].on_device.sub_(got[name], alpha=rate)
        got = {name: tensor.cpu().double() for name, tensor in got.items()}
        for index, (name, found) in enumerate(got.items()):
            excuse = functools.partial(self.excuse, batch, reference, index)
            assert_close(found, wanted[name], tolerance, name, excuse)
            if self.problem.keeps_zeros:
                assert not found[wanted[name] == 0].any(), f"{name}: an exact zero became noise"
        for name, rate in rates.items():
            operand = self.operands[name]
            before, operand.on_host = operand.on_host.double(), operand.on_device.cpu()
            after, margin = before - rate * got[name], 4 * rounding * largest(before)
            updated = operand.on_host.double()
            assert_close(updated, after, tolerance, f"updated {name}", lambda m=margin: m)
        self.operands = {name: each for name, each in self.operands.items() if each.is_kept}
        return True


@contextlib.contextmanager
def kernels_on(threads, caches=None):
    """Makes the body one step, on so many threads and planned for these caches."""
    before = torch.get_num_threads()
    yield
    # A small step would run on one thread, however many there are.
    ballast = torch.ones(5 << 19 if threads > 1 else 1, device=torch_xla.device())
    torch.set_num_threads(threads)
    engine.assume_caches(caches)
    try:
        torch_xla.sync(wait=True)
    finally:
        torch.set_num_threads(before)
        engine.assume_caches(None)
    del ballast


def check_kernel(seed, threads=None, dtype=None):
    """A report of the first wrong tensor, or None."""
    trial = Trial(seed, threads, dtype)
    for step in range(STEPS):
        batch = trial.problem.batch + step * trial.varies_batch
        try:
            if not trial.step(batch):
                return None
        except Exception as error:
            return f"seed {seed}, step {step + 1}: {trial}\n{type(error).__name__}: {error}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1, help="the least number of seeds")
    parser.add_argument("--minutes", type=float, default=0, help="the least time to go on for")
    parser.add_argument("--threads", type=int, help="the thread count, in place of a drawn one")
    dtypes = {str(dtype).removeprefix("torch."): dtype for dtype in PRECISIONS}
    parser.add_argument("--dtype", choices=dtypes, help="the dtype, in place of a drawn one")
    options = parser.parse_args()
    torch.set_num_threads(1)
    deadline, failures = time.monotonic() + 60 * options.minutes, 0
    for seed in itertools.count(options.seed):
        # Should the process crash, this is the last thing that it said.
        print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)
        if report := check_kernel(seed, options.threads, dtypes.get(options.dtype)):
            failures += 1
            print(report, end="\n\n", flush=True)
        if seed + 1 >= options.seed + options.count and time.monotonic() > deadline:
            break
    print(f"seeds {options.seed} to {seed}: {failures} failed; {time.process_time():.0f} s of CPU")
    sys.exit(failures != 0)


if __name__ == "__main__":
    main()
