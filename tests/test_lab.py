"""The notebook runs, and each exercise's check accepts its solution and names a mistake."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import tensorboard.notebook
import torch
from conftest import ROOT, SMALL, SavedRun

import ppo_target_decoupled as ppo
from routing_lab import checks, solutions
from routing_lab.rules import train_rule

CELLS = json.loads((ROOT / "docs/lab.ipynb").read_text(encoding="utf-8"))["cells"]
CODE = [
    ("".join(cell["source"]), cell["metadata"].get("tags", []))
    for cell in CELLS
    if cell["cell_type"] == "code"
]


@pytest.mark.parametrize(
    "exercise, correct, mistake, message",
    [
        ("advantages", "discounts * values[1:]", "gammas[-1] * values[1:]", "its own gamma"),
        ("advantages", "discounts * values[1:]", "gammas * values[1:]", "the next value"),
        ("advantages", "* advantages[t + 1]", "* td_errors[t + 1]", "adds gamma"),
        ("advantages", "discounts[t] *", "gammas *", "not use the next step's advantage"),
        ("advantages", "return advantages", "return advantages[..., -1]", r"\[5, 3\], not"),
        ("error_weights", "softmax(1)", "softmax(0)", "sum to 1"),
        ("error_weights", "-advantages", "advantages", "smaller error"),
        ("error_weights", ".abs()", "", "absolute value"),
        ("error_weights", "/ temperature", "* temperature", "divide"),
        ("error_weights", "softmax(1)", "softmax(1).numpy()", "Tensor, not a ndarray"),
        ("schedule_weights", "2 * progress", "progress", "at progress 0.5"),
        ("schedule_weights", "min(2 * progress, 1)", "2 * progress", "stop moving"),
        ("schedule_weights", "torch.zeros_like(advantages)", "advantages", "at progress 0,"),
        ("schedule_weights", "[:, -2]", "[:, 2]", "from the end"),
    ],
)
def test_a_check_names_a_typical_mistake(exercise, correct, mistake, message):
    source = inspect.getsource(getattr(solutions, f"compute_{exercise}"))
    variables = dict(vars(solutions))
    exec(source.replace(correct, mistake), variables)
    with pytest.raises(checks.ExerciseError, match=message):
        getattr(checks, f"check_{exercise}")(variables[f"compute_{exercise}"])


def test_each_blank_fails_its_check():
    blanks = [source for source, tags in CODE if "exercise" in tags]
    assert len(blanks) == 3
    for source in blanks:
        with pytest.raises(checks.ExerciseError, match="body is still missing"):
            exec(source, {"checks": checks, "np": np, "Tensor": torch.Tensor})


def test_a_function_is_trained_with_the_scripts_progress(tmp_path):
    router_class = ppo.Router
    args = ppo.Args(**SMALL, log_dir=str(tmp_path))
    run = SavedRun(*train_rule(solutions.compute_schedule_weights, args))
    assert run.scalars["weights/gamma_0.999"] == [0, 0.5, 1, 1]
    assert ppo.Router is router_class


def test_the_notebook_runs_with_the_solutions(working_directory, monkeypatch, capsys):
    monkeypatch.setattr(tensorboard.notebook, "start", print)  # leaves no server running
    monkeypatch.setattr("routing_tools.replay.video.MAX_STEPS", 3)
    monkeypatch.setattr("routing_analysis.report.render_figure", lambda *_: b"")
    variables = {}
    for source, tags in CODE:
        if "exercise" in tags:
            source = "from routing_lab.solutions import *\n" + source.splitlines()[-1]
        exec(source, variables)
        if "options" in tags:
            variables["OPTIONS"] |= {"total_timesteps": 512, "num_envs": 2}
    assert capsys.readouterr().out.count("Correct.") == 3
    assert len(list(Path().glob("runs/lab/*/agent.pt"))) == 4
    assert Path("figures/lab/landers.gif").stat().st_size > 0
