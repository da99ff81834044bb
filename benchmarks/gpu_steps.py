"""Times training steps on a GPU: markstep on the CUDA plugin, beside eager CUDA and Inductor.

Each engine runs in a process of its own, and starts each step from a batch on the host. All three
compute in full float32, or with --tf32 all may round the operands of products.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time

import torch
import torch.nn.functional as F

from markstep._bench import workloads

ENGINES = ("eager", "inductor", "markstep")


def make_step(args):
    """Returns a function that trains once, and one that waits for the device."""
    torch.manual_seed(0)
    work = workloads.build(args.models[0], args.batch_size, None)
    layout = torch.preserve_format
    if args.engine == "markstep":
        os.environ["PJRT_DEVICE"], os.environ["MARKSTEP_BACKEND"] = args.device.upper(), "pjrt"
        os.environ["MARKSTEP_PJRT_PRECISION"] = "default" if args.tf32 else "highest"
        import torch_xla
        import torch_xla.core.xla_model as xm

        device, end_step, wait = torch_xla.device(), torch_xla.sync, xm.wait_device_ops
    else:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = args.tf32
        torch.backends.cudnn.benchmark = True
        device, end_step = args.device, lambda: None
        wait = torch.get_device_module(args.device).synchronize
        if args.tf32 and work.inputs.dim() == 4:
            layout = torch.channels_last  # What tensor cores want.
    model = work.model.to(device, memory_format=layout)
    optimizer = work.make_optimizer(model.parameters())

    def forward(inputs, labels):
        return F.cross_entropy(model(inputs), labels)

    update = optimizer.step
    if args.engine == "inductor":
        forward, update = torch.compile(forward), torch.compile(update)

    def step():
        optimizer.zero_grad()
        forward(work.inputs.to(device, memory_format=layout), work.labels.to(device)).backward()
        update()
        end_step()

    return step, wait


def measure(args):
    step, wait = make_step(args)

    def seconds_of(count):
        start = time.perf_counter()
        for _ in range(count):
            step()
        wait()
        return time.perf_counter() - start

    warm_up = seconds_of(5)
    return warm_up, statistics.median(seconds_of(args.steps) / args.steps for _ in range(5))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "decoder"])
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--steps", type=int, default=20, help="in each of five timed rounds")
    parser.add_argument("--tf32", action="store_true")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--engine", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.engine:
        print(json.dumps(measure(args)))
        return
    if args.device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    print(torch.cuda.get_device_name() if args.device == "cuda" else "CPU")
    flags = [f"--batch-size={args.batch_size}", f"--steps={args.steps}", f"--device={args.device}"]
    flags += ["--tf32"] if args.tf32 else []
    for model in args.models:
        for engine in args.engines:
            command = [sys.executable, __file__, model, f"--engine={engine}", *flags]
            warm_up, step = json.loads(subprocess.check_output(command).splitlines()[-1])
            print(f"{model:12}{engine:10}{1e3 * step:9.2f} ms a step; first five {warm_up:.1f} s")


if __name__ == "__main__":
    main()
