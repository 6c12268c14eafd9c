"""The plotting command, its figures, and the files that it writes."""

import errno
import shutil
import subprocess
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, VARIANTS, run_python
from matplotlib.colors import to_rgb
from matplotlib.text import Text
from PIL import Image
from run_fixtures import (
    draw_figures,
    get_legend_labels,
    make_rows,
    read_csv,
    read_results,
    write_run,
    write_table,
)
from torch.utils.tensorboard import SummaryWriter

from plot_results import Args, plot_results
from routing_analysis import report
from routing_analysis.console import InputError
from routing_analysis.curves import RETURN


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(report, "draw_figures", lambda *arguments: [])


def find_lines(ax, marker):
    return [line for line in ax.lines if line.get_marker() == marker]


def test_the_command_draws_every_figure_from_real_runs_without_torch(train, tmp_path):
    scores = [train(module, env_id="toy_envs:Sign-v0").score for module in VARIANTS]
    options = "--curves", "--tags", "losses/entropy", "values/*", "--names", "long only", "γ=1"
    result = run_python("-X", "importtime", ROOT / "plot_results.py", *options, cwd=tmp_path)
    assert result.returncode == 0
    assert "torch" not in result.stderr.split() and "Warning" not in result.stderr
    expected = "advantages error_routing final_scores learning_curves router_diagnostics tags"
    assert sorted(path.stem for path in tmp_path.glob("figures/*.png")) == expected.split()
    rows = read_csv(tmp_path / "figures/summary.csv")
    groups = ["γ=1", "target decoupled", "error router", "attention router"]
    assert [row["group"] for row in rows] == groups
    assert [float(row["mean"]) for row in rows] == pytest.approx(scores)
    assert {row["ci_low"] for row in rows} == {""} and "nan" not in result.stdout
    tags = {row["tag"] for row in read_csv(tmp_path / "figures/curves.csv")}
    assert tags > {RETURN, "weights/gamma_0.5", "losses/entropy"}


@pytest.mark.parametrize("name", ["summary.csv", "comparisons.csv"])
def test_format_1_gives_the_tables_of_its_own_release(tmp_path, no_figures, name):
    sample = ROOT / "tests/data/format-1"
    plot_results(Args((sample,), tmp_path))
    for old, new in zip(read_csv(sample / name), read_csv(tmp_path / name), strict=True):
        del old["ci_low"], old["ci_high"]  # those were bootstrap intervals
        assert {key: new[key] for key in old} == old


def test_user_text_stays_text(tmp_path):
    for env in ("../a", "..:a"):
        write_run(tmp_path / "runs", 1, [1], variant=r"=SUM(1) $\oops$", env_id=env)
    plot_results(Args((tmp_path / "runs",), tmp_path / "out", format=("svg",)))
    assert read_csv(tmp_path / "out/summary.csv")[0]["group"].startswith("'=SUM(1)")
    assert len(list(tmp_path.glob("out/learning_curves_*.svg"))) == 2


@pytest.fixture
def score_tables(working_directory, no_figures):
    rows = make_rows("plain", [-10, -20, -30], env="A_v0") + make_rows("plain", [0.25], env="B")
    rows += make_rows(r"[x](y) a|b --c 5% $\input{z}$ γ", [-5, "failed"], env="A_v0")
    plot_results(Args((write_table(Path("t.csv"), rows),)))
    return Path("figures/scores.md"), Path("figures/scores.tex")


def test_the_table_of_methods_by_envs(score_tables):
    markdown, latex = (" ".join(path.read_text("utf-8").split()) for path in score_tables)
    assert r"| Method | Seeds | A\_v0 | B |" in markdown
    assert "| plain | 1–3 | −20.0 [−44.8, 4.8] | 0.250 |" in markdown
    name = r"[x]\(y) a\|b --c 5% \$\\input{z}\$ γ"
    assert f"| {name} | 2 | −17.5 [−176.3, 141.3] (1 failed) | |" in markdown
    name = r"[x](y) a\textbar{}b -{}-c 5\% \${\textbackslash}input\{z\}\$ \ensuremath{\gamma}"
    assert rf"\\ {{{name}}} & {{2}} &" in latex and r"\midrule {plain}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles(score_tables):
    preamble = r"\documentclass{article}\usepackage{booktabs}"
    Path("paper.tex").write_text(preamble + r"\begin{document}\input{figures/scores}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"dirs": ("missing",)}, "no such file or directory: missing"),
        ({"return_tag": "other"}, "no readable runs"),
        ({"baseline": "x"}, "--baseline"),
        ({"names": {"x": "y"}}, "--names.*long only"),
        ({"names": {"mine": "long only"}}, "--names gives two groups the name 'long only'"),
        ({"tags": ("x",)}, "no run has a scalar 'x'"),
        ({"reference": {"Env-v0": (0, 1)}}, "--reference"),
        ({"figure_width": 0}, "--figure-width"),
        ({"dirs": ("missing",), "out": Path(__file__, "figures")}, "cannot write to"),
    ],
)
def test_bad_input_is_rejected_and_writes_nothing(working_directory, options, message):
    write_run(working_directory / "runs", 1, [1])
    write_run(working_directory / "runs", 1, [1], variant="mine")
    with pytest.raises(InputError, match=message):
        plot_results(Args(**options))
    assert not (working_directory / "figures").exists()


def test_a_full_disk_leaves_the_old_output(working_directory, no_figures, monkeypatch):
    def write_bytes(path, data, original=Path.write_bytes):
        original(path, data)
        if path.name.startswith("scores.tex"):
            raise OSError(errno.ENOSPC, "No space left on device")

    write_run(working_directory / "runs", 1, [1])
    plot_results(Args())
    expected = {path: path.read_bytes() for path in Path("figures").iterdir()}
    write_run(working_directory / "runs", 2, [2])
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    with pytest.raises(OSError, match="No space"):
        plot_results(Args())
    assert {path: path.read_bytes() for path in Path("figures").iterdir()} == expected


def test_a_group_keeps_its_style_and_eight_colours_are_distinct(tmp_path):
    for rate in range(12):
        write_run(tmp_path, 1, [1], rate=rate, env_id="A", variant=VARIANTS[rate // 6].__name__)
    write_run(tmp_path, 1, [1], rate=5, env_id="B")
    figures = draw_figures(read_results(tmp_path))

    def get_styles(figure):
        pairs = zip(get_legend_labels(figure), figure.legends[0].get_lines(), strict=True)
        return {label: (line.get_color(), line.get_linestyle()) for label, line in pairs}

    styles = get_styles(figures["learning_curves_A"])
    assert len(set(styles.values())) == 12
    assert get_styles(figures["learning_curves_B"]).items() < styles.items()
    colors = [np.array(to_rgb(color)) for color, _ in styles.values()][:8]
    assert min(np.linalg.norm(a - b) for a, b in combinations(colors, 2)) > 0.24


def test_a_figure_for_print_has_the_width_and_no_caption_and_no_clipped_text(
    working_directory, monkeypatch
):
    def record_figure(figure, file_format, original=report.render_figure):
        figures.append(figure)
        return original(figure, file_format)

    figures = []
    for gamma in (0.9844941627507134, 0.5):
        directory = write_run(
            Path("runs"), 1, [1, 2], gammas=[gamma, 0.999], variant="ppo_error_router"
        )
        with SummaryWriter(str(directory)) as writer:
            writer.add_scalar(f"weights/gamma_{gamma}", 0.5, 1000)
            writer.add_scalar(f"advantage_std/gamma_{gamma}", 1, 1000)
    monkeypatch.setattr(report, "render_figure", record_figure)
    plot_results(Args(figure_width=3.25, caption=False))
    assert Image.open("figures/learning_curves.png").width == 3.25 * 300 and len(figures) == 4
    for figure in figures:
        texts = " ".join(text.get_text() for text in figure.findobj(Text))
        assert "0.9845" in texts and "0.98449" not in texts and "seeds" not in texts
        box = figure.get_tightbbox()
        assert box.x0 >= 0 and box.x1 <= 3.25 and box.y0 >= 0 and box.y1 <= figure.get_figheight()


def test_a_variant_that_logs_only_some_tags_is_still_drawn(tmp_path):
    with SummaryWriter(str(write_run(tmp_path, 1, [1, 2], variant="ppo_mine"))) as writer:
        writer.add_scalar("weights/gamma_0.5", 0.5, 1000)
        writer.add_scalar("advantage_std/gamma_0.5", 1, 1000)
    assert {"router_diagnostics", "advantages"} < set(draw_figures(read_results(tmp_path)))


@pytest.mark.parametrize(
    "offsets, median, band, outliers",
    [([0, 4, 6], 4, {2, 5}, []), ([0, 1, 2, 3, -500], 1, {0, 2}, [-500])],
)
def test_curves_show_the_median_the_quartiles_and_outliers(
    tmp_path, offsets, median, band, outliers
):
    for seed, offset in enumerate(offsets):
        write_run(tmp_path, seed, np.arange(50.0) + offset)
    (ax,) = draw_figures(read_results(tmp_path))["learning_curves"].axes
    assert ax.lines[0].get_xydata().tolist() == [[20 * i + 10, i + median] for i in range(50)]
    assert [line.get_ydata()[0] for line in ax.lines[1:]] == outliers
    x, y = ax.collections[0].get_paths()[0].vertices.T
    assert set(y - (x - 10) / 20) == band


def test_a_failed_run_is_marked(tmp_path):
    for seed in (1, 2):
        write_run(tmp_path, seed, [-9, 10 * seed])
    write_run(tmp_path, 3, [-9], steps=[500], finished=False, failure="NaN")
    figures = draw_figures(read_results(tmp_path))
    (ax,) = figures["final_scores"].axes
    drawn = [list(find_lines(ax, marker)[0].get_xdata()) for marker in ".xD"]
    assert drawn == [[10, 20], [-9], [7]]
    assert ax.get_yticklabels()[0].get_text() == "long only (n=3, 1 failed)"
    (cross,) = find_lines(figures["learning_curves"].axes[0], "x")
    assert cross.get_xydata().tolist() == [[500, -9]]


@pytest.mark.parametrize("record", [{"failure": "NaN"}, {"failure": None}])
def test_runs_with_no_score_at_all_are_reported(working_directory, record):
    returns = [] if record["failure"] else [1]
    for env in "AB":
        write_run(Path("runs"), 1, returns, finished=False, env_id=env, **record)
    plot_results(Args(curves=True, format=()))
    assert [row["unscored"] for row in read_csv("figures/summary.csv")] == ["1", "1"]


def test_each_panel_of_the_diagnostics_draws_its_own_tag(train, tmp_path):
    run = train(VARIANTS[3], total_timesteps=128 * 50)
    figures = draw_figures(read_results(tmp_path))
    gammas = run.record["gammas"]
    expected = [np.mean(run.scalars[f"advantage_std/gamma_{gamma}"]) for gamma in gammas]
    assert figures["advantages"].axes[1].lines[0].get_ydata() == pytest.approx(expected)
    _, hack_rate_ax, entropy_ax, weight_ax = figures["router_diagnostics"].axes
    lines = [*hack_rate_ax.lines[:2], entropy_ax.lines[0], *weight_ax.lines]
    tags = [f"diagnostics/{x}" for x in ("hack_rate", "hack_rate_chance", "attention_entropy")]
    tags += [f"weights/gamma_{gamma}" for gamma in gammas]
    for line, tag in zip(lines, tags, strict=True):
        assert list(line.get_ydata()) == pytest.approx(run.scalars[tag]), tag


def test_several_envs_get_an_overview_and_an_aggregate(tmp_path):
    for env, score in {"X": 10, "Y": 30}.items():
        write_run(tmp_path, 1, [0, score], env_id=env)
    figures = draw_figures(read_results(tmp_path), reference={"X": (0, 5), "Y": (0, 10)})
    panels = [(ax.get_title(), ax.lines[0].get_ydata()[-1]) for ax in figures["overview"].axes]
    assert panels == [("X", 10), ("Y", 30)]
    assert figures["aggregate"].axes[0].lines[0].get_xdata() == [2.5]
