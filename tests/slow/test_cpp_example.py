"""Builds the C++ example against the installed package, as a user would."""

import gzip
import json
import re
import subprocess
import sysconfig
from pathlib import Path

DATA = Path("/usr/share/datasets/fashion-mnist")


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_trains_and_traces_with_no_python(tmp_path):
    source, packages = Path(__file__).parents[2] / "examples/cpp", sysconfig.get_path("platlib")
    output_of("cmake", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={packages}")
    output_of("cmake", "--build", tmp_path)
    assert not re.search(r"lib\w*python\S* =>", output_of("ldd", tmp_path / "mnist"))
    for packed in DATA.glob("*.gz"):
        (tmp_path / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    printed = output_of(tmp_path / "mnist", tmp_path, tmp_path / "trace.json")
    steps, compiles, accuracy = map(float, re.findall(r": ([\d.]+)", printed))
    assert (steps, compiles <= 6, accuracy > 80) == (600, True, True), printed
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    scopes = {each["args"]["scope"] for each in events if each["cat"] == "kernel"}
    assert {"gradients/", "gradients/backward/"} <= scopes
