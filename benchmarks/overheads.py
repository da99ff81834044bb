"""Measures what recording an op and compiling a node cost, and memory against length."""

import statistics
import time

import torch

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from markstep._bench import workloads
from markstep._models.decoder import Decoder


def microseconds_an_op(device, op):
    x, times = torch.ones(4, 4).to(device), []
    for _ in range(30):
        y, start = x.clone(), time.perf_counter()
        for _ in range(1000):
            y = op(y, x)
        times.append(1e3 * (time.perf_counter() - start))
        torch_xla.sync(wait=True)
    return min(times)


def report_compile(name, result):
    nodes = torch_xla._XLAC._get_xla_tensors_text(result).count("\n")
    met.clear_all()
    torch_xla.sync(wait=True)
    milliseconds = met.metric_data("CompileTime")[1] / 1e6
    each = 1e3 * milliseconds / nodes
    print(f"{name:18}{nodes:7} nodes {milliseconds:7.1f} ms {each:5.1f} µs a node")


def train_decoder(model, optimizer, rows, length):
    tokens = torch.randint(4096, (rows, length)).to("xla")
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(tokens), tokens.flatten()).backward()
    optimizer.step()
    torch_xla.sync(wait=True)


def report_new_lengths():
    model = Decoder(4096, 4096, width=256, head_count=4, depth=4).to("xla")
    optimizer, times = torch.optim.AdamW(model.parameters()), []
    for length in range(20, 60):
        met.clear_all()
        train_decoder(model, optimizer, 3, length)
        times.append(met.metric_data("CompileTime")[1] / 1e6)
    print(f"decoder at a new length: {statistics.median(times):.1f} ms to compile")
    for length in (512, 1024, 2048, 4096):
        train_decoder(model, optimizer, 1, length)
        print(f"decoder, 1 x {length}: peak {xm.get_memory_info()['peak_bytes_used'] >> 20} MiB")


def main():
    report_new_lengths()
    print("µs a call, on 4x4  eager  markstep")
    for op in (torch.add, torch.Tensor.mul_, torch.mm):
        eager, ours = (microseconds_an_op(device, op) for device in ("cpu", "xla"))
        print(f"{op.__name__:18}{eager:6.2f}{ours:10.2f}")
    for name in ("mnist", "decoder", "resnet50"):
        work = workloads.build(name, None, None)
        model = work.model.to("xla")
        optimizer = work.make_optimizer(model.parameters())
        for _ in range(2):
            torch_xla.sync(wait=True)
            optimizer.zero_grad()
            logits = model(work.inputs.to("xla"))
            torch.nn.functional.cross_entropy(logits, work.labels.to("xla")).backward()
            optimizer.step()
        report_compile(name, list(model.parameters()))


if __name__ == "__main__":
    main()
