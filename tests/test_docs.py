"""What the docs quote and draw is what the code does."""

import difflib
import re
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from conftest import ROOT, VARIANTS

from experiments import toy
from experiments.publish import doc_figures
from experiments.publish.pages import PAGES as PATHS
from experiments.snack import INVEST, SNACK, Snack
from experiments.sync_variants import split_script
from routing_analysis.style import RC_PARAMS

PAGES = {path: path.read_text(encoding="utf-8") for path in PATHS}
TUTORIAL, REFERENCE = PAGES[ROOT / "docs/tutorial.md"], PAGES[ROOT / "docs/reference.md"]


def list_code_blocks(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


HOW_TO_BLOCKS = list_code_blocks("python", PAGES[ROOT / "docs/own_rule.md"])


def read_block(name):
    return split_script(ROOT / name)[3].rstrip() + "\n"


def diff_blocks(old, new):
    lines = difflib.unified_diff(
        read_block(old).splitlines(), read_block(new).splitlines(), old, new, n=1, lineterm=""
    )
    return "".join(line.rstrip() + "\n" for line in lines)


def test_quoted_diffs_and_code_are_the_real_ones():
    diffs = list_code_blocks("diff", "".join(PAGES.values()))
    assert len(diffs) >= 4
    for diff in diffs:
        assert diff == diff_blocks(*re.match(r"--- (\S+)\n\+\+\+ (\S+)", diff).groups())
    *loop, baseline = list_code_blocks("python", TUTORIAL)
    assert len(loop) == 3 and baseline == read_block("ppo_long_only.py")
    script = re.sub("(?m)^ +", "", (ROOT / "ppo_long_only.py").read_text(encoding="utf-8"))
    for lines in "...\n".join(loop).split("...\n"):
        assert re.sub("(?m)^ +", "", lines) in script


def test_the_toys_table_follows_from_its_env():
    rows = re.findall("^" + r"\| (-?[\d.]+) " * 4 + r"\|$", TUTORIAL.replace("−", "-"), re.M)
    assert len(rows) == 4
    env = Snack()
    env.reset(seed=0)
    actions = np.tile([SNACK, INVEST], 5000)
    now, later = [], []
    for action in actions:
        due = env.due
        obs, reward, *_ = env.step(action)
        now.append(reward - due)
        later.append(0.9 * obs[0])
    for weight, *stated in (map(float, row) for row in rows):
        assert toy.solve_toy(weight, env.luck) == pytest.approx(stated, abs=0.005)
        mixture = np.array(now) + (1 - weight) * np.array(later)
        assert abs(np.corrcoef(mixture, actions)[0, 1]) == pytest.approx(stated[2], abs=0.03)


def test_in_the_toy_the_router_picks_the_predictable_head(working_directory, capsys):
    toy.main(seeds=1)
    weight, decoupled, attention = (
        float(x.split()[-1]) for x in capsys.readouterr().out.splitlines()[:3]
    )
    assert weight > 0.95 and attention < 125 < 165 < decoupled and Path("figures/toy.png").exists()


def test_write_your_own_rule(working_directory, capsys):
    rule, _, tag, env, notebook, loading = HOW_TO_BLOCKS
    pieces = split_script(ROOT / "ppo_attention_router.py")
    line = "log.minibatch(ratio, weights, mb_advantages)\n"
    loop = pieces[4].replace(line, line + textwrap.indent(tag, " " * 20))
    Path("ppo_floor.py").write_text("".join([*pieces[:3], rule, loop]))
    Path("dial.py").write_text(env)
    variables = {}
    exec(notebook + loading, variables)
    run = variables["run"]
    assert run.series["weights/gamma_0.999"][:, 1].min() >= 0.8
    assert len(variables["objective"]) == 48
    assert variables["policy"]([30.0]) == pytest.approx([30], abs=5)


def test_the_how_tos_rule_keeps_and_saves_its_state(train, monkeypatch):
    variables = dict(vars(VARIANTS[0]))
    exec(HOW_TO_BLOCKS[1], variables)
    monkeypatch.setattr(VARIANTS[0], "Router", variables["Router"])
    run = train(VARIANTS[0])
    magnitudes = run.saved["router"]["magnitudes"]
    assert magnitudes[0] < magnitudes[-1]
    assert run.scalars["weights/gamma_0.5"][-1] > run.scalars["weights/gamma_0.5"][0] > 0.25


@pytest.mark.parametrize("module", VARIANTS)
def test_the_diagram_has_an_arrow_for_each_gradient(train, module):
    def list_trained_parts(run):  # biases start at 0
        weights = run.saved["agent"] | run.saved["router"]
        parts = {
            "short heads": weights["critic.6.bias"][:-1],
            "long head": weights["critic.6.bias"][-1],
        }
        parts |= {"hidden layers": weights["critic.0.bias"], "actor": weights["actor.4.bias"]}
        parts["router"] = weights.get("logits.2.bias", np.zeros(1))
        return {name for name, bias in parts.items() if bias.any()}

    by_policy = list_trained_parts(train(module, vf_coef=0, ent_coef=0))
    by_critic = list_trained_parts(train(module)) - by_policy
    panel = ElementTree.parse(ROOT / "docs/figures/gradients.svg").find(
        f".//*[@id='{module.__name__}']"
    )
    arrows = {(x.get("data-from"), x.get("data-to")) for x in panel if x.get("data-from")}
    assert arrows == {("policy loss", x) for x in by_policy} | {
        ("critic loss", x) for x in by_critic
    }


def test_every_figure_is_shown_and_those_of_the_studies_can_be_redrawn():
    shown = set(re.findall(r"figures/([\w/]+\.\w+)\)", "".join(PAGES.values())))
    folder = ROOT / "docs/figures"
    assert shown == {path.relative_to(folder).as_posix() for path in folder.rglob("*.*")}
    with matplotlib.rc_context(RC_PARAMS):
        drawn = {f"{name}.png" for name, _ in doc_figures.draw_figures(ROOT / "docs/results")}
    assert shown - drawn == {"toy.png", "landers.gif", "gradients.svg"}


def test_an_interval_in_the_prose_is_one_from_a_table():
    interval = r"−?[\d.]+ \[−?[\d.]+, −?[\d.]+\]"
    lines = "".join(PAGES.values()).splitlines()
    tables = set(re.findall(interval, "\n".join(x for x in lines if x.startswith("|"))))
    assert (
        set()
        < set(re.findall(interval, "\n".join(x for x in lines if not x.startswith("|"))))
        <= tables
    )


def test_the_reference_names_real_tests_and_every_tag_and_command(train):
    tests = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/test_*.py"))
    assert [
        name for name in re.findall(r"`(test_\w+)`", REFERENCE) if f"def {name}(" not in tests
    ] == []
    tags = {re.sub("gamma_.*", "gamma_*", tag) for tag in train().scalars}
    assert [tag for tag in tags if f"`{tag}`" not in REFERENCE] == []
    assert [
        path.name for path in ROOT.glob("scripts/*.py") if f"scripts/{path.name}" not in REFERENCE
    ] == ["checkout.py"]


def test_links_lead_to_files_and_headings():
    links = [
        (page, *x)
        for page, text in PAGES.items()
        for x in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text)
    ]
    assert links
    for page, file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target.resolve()].lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], anchor
