"""`markstep profile`: its summary, and its page in a real browser."""

import os
import re
import shutil
from pathlib import Path

import pytest
from captured import AWKWARD_NAME, line_of, read_events

from markstep._cli import main
from markstep._profiler.events import Event
from markstep._profiler.tally import Tally
from subprocesses import run_python

TRAINER = Path(__file__).with_name("planted_trainer.py")
BROWSER = shutil.which("chromium-headless-shell") or shutil.which("chromium")


def planted(mark):
    return line_of(TRAINER, mark).removeprefix(f"{TRAINER.parent}{os.sep}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    shutil.copy(TRAINER, folder)
    return folder


@pytest.fixture(scope="module")
def run(folder):
    words = ["profile", TRAINER.name, AWKWARD_NAME, "logs", "--", "--out", "-h"]
    return run_python("-m", "markstep", *words, must_succeed=False, cwd=folder)


@pytest.fixture(scope="module")
def page(run, folder):
    playwright = pytest.importorskip("playwright.sync_api")
    if BROWSER is None:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=BROWSER).new_page()
        page.complaints, page.fetched = [], []
        page.on("pageerror", lambda error: page.complaints.append(error.message))
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("request", lambda request: page.fetched.append(request.url))
        page.goto((folder / "planted_trainer.profile.html").as_uri())
        yield page


def test_the_script_runs_as_it_would_alone(run, folder):
    assert (run.returncode, run.stderr) == (3, "")
    assert "arguments: ['--', '--out', '-h']" in run.stdout
    assert "own capture" in {event["name"] for event in read_events(folder / "logs")}


def test_the_scripts_arguments_are_in_neither_the_page_nor_the_summary(run, folder):
    page = (folder / "planted_trainer.profile.html").read_text()
    assert "<title>Profile of planted_trainer.py</title>" in page
    assert "--out" not in page + run.stdout.partition("\nProfile of planted_trainer.py\n")[2]
    assert "\nProfile of planted_trainer.py\n" in run.stdout


@pytest.mark.parametrize(
    ("title", "mark", "words"),
    [
        (
            "Recompiles",
            "recompile",
            r"shape +a tensor is f32\[500,768\] where it was f32\[512,768\]",
        ),
        ("Reads that stalled", "read", "item"),
        ("Waits for data", "slow loader", "device loader"),
        ("Waits for data", "plain loader", "DataLoader"),
        (
            "Ops on PyTorch's own kernels",
            "aten",
            r"aten::\w*cummax\w* +as a node +it has no lowering",
        ),
    ],
)
def test_the_summary_has_each_mistake_at_its_line(run, title, mark, words):
    (section,) = (part for part in run.stdout.split("\n\n") if part.startswith(title))
    assert re.search(f"{planted(mark)} +{words}", section)


def test_the_first_replica_is_shown_with_its_collectives(tmp_path, monkeypatch, capfd):
    script = TRAINER.with_name("planted_replicas.py")
    monkeypatch.chdir(script.parent)
    assert main(["profile", "--out", str(tmp_path / "page.html"), script.name]) == 0
    out = capfd.readouterr().out
    assert re.search(r"\n3 steps; .*; replica 0 of 2\n", out)
    assert re.search(rf" 3  {line_of(script.name, 'collective')}  all_reduce\(sum\)", out)
    assert (tmp_path / "page.html").exists()


def test_a_plain_script_runs_as_under_markstep_run(tmp_path, monkeypatch, capfd):
    script = TRAINER.with_name("plain_trainer.py")
    monkeypatch.chdir(script.parent)
    assert main(["profile", "--out", str(tmp_path / "page.html"), script.name]) == 0
    out, errors = capfd.readouterr()
    assert "Sequential ran on the device" in errors
    assert "\n3 steps; " in out
    assert re.search(rf" 6  {line_of(script.name, 'aten')} +aten::\w*cummax", out)


def test_the_nan_switch_stops_the_script_at_its_line(folder):
    variables = {"MARKSTEP_CHECK_FINITE": "1", "PT_XLA_DEBUG_LEVEL": "1"}
    words = [TRAINER.name, "scope", "other-logs"]
    done = run_python(*words, must_succeed=False, cwd=folder, **variables)
    assert f"aten::sqrt made a NaN at {folder / planted('nan')} " in done.stderr.splitlines()[-1]
    assert "Compilation Cause" in done.stderr


def test_the_page_shows_names_as_text_and_loads_nothing(page):
    assert f"{AWKWARD_NAME}/backward" in page.locator("#kernels td").all_text_contents()
    assert page.inner_text("h1") == "Profile of planted_trainer.py"
    assert page.locator("script").count() == 2
    assert page.evaluate("window.ran") is None
    assert (page.complaints, page.fetched) == ([], [page.url])


def test_the_page_has_each_mistake_at_its_line(page):
    for table, mark in [
        ("recompiles", "recompile"),
        ("reads", "read"),
        ("loaders", "slow loader"),
        ("aten", "aten"),
    ]:
        assert planted(mark) in page.locator(f"#{table} td").all_text_contents()
    assert page.locator("#split .steps > span").count() >= 6
    rest = page.locator("#kernels .rest")
    assert not rest.is_visible()
    page.check("#kernels input")
    assert rest.is_visible()


def test_the_timeline_moves_and_describes_what_is_pointed_at(page):
    canvas, pictures = page.locator("canvas"), set()
    for button in ("#all", "#previous", "#zoom-out"):
        page.click(button)
        pictures.add(canvas.evaluate("canvas => canvas.toDataURL()"))
    assert len(pictures) == 3
    x, y = page.evaluate(
        """name => {
            const { start, end, top } = events.find((event) => event.label.name === name);
            show(start, 2 * (end - start));
            return [xOf((start + end) / 2), top + 5];
        }""",
        AWKWARD_NAME,
    )
    canvas.hover(position={"x": x, "y": y})
    assert page.text_content("#pointed").startswith(AWKWARD_NAME)
    assert page.evaluate("samples.some((sample) => sample.memory > 4 * 768 * 768)")
    assert page.complaints == []


def test_a_steps_time_is_split_without_counting_any_twice():
    spans = [
        ("loader wait", 0, 10),
        ("eager fallback", 14, 16),
        ("record", 12, 20),
        ("compile", 20, 50),
        ("wait", 51, 55),
        ("sync", 19, 56),
        ("sync", 57, 58),
        ("record", 60, 65),
        ("sync", 64, 66),
        ("record", 68, 71),
        ("compile", 71, 80),
        ("read", 70, 90),
    ]
    tally = Tally()
    for kind, start, end in spans:
        tally.take([Event(kind, kind, 1, start, end - start, "", "", "", "", 0, 0, 0)], {}, 0)
    report = tally.report()
    # The start, then recording, compiling, running, waiting for data and the rest.
    assert report["steps"] == [[0, 6, 30, 8, 10, 2], [56, 5, 0, 2, 0, 3]]
    assert report["after_steps"] == [3, 9, 10, 0, 2]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["missing.py"], "there is no file missing.py"),
        (["--out", "no/folder.html", "idle.py"], "cannot write no/folder.html"),
        (["--out", "idle.py", "idle.py"], "it is the script"),
        (["idle.py"], "ran nothing on an xla device"),
    ],
)
def test_bad_input_gets_one_line(words, complaint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("idle.py").write_text("pass")
    assert main(["profile", *words]) == 1
    assert re.fullmatch(f"markstep profile: .*{complaint}.*\n", capsys.readouterr().err)
    assert [file.name for file in tmp_path.iterdir()] == ["idle.py"]
