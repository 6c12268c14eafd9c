"""The four scripts stay one script with four variant blocks."""

import difflib
import shutil
import subprocess
from dataclasses import asdict

import pytest
from conftest import ROOT, VARIANTS
from run_fixtures import replace_text

from experiments import sync_variants
from routing_analysis.console import InputError
from routing_tools.diffs import read_diff
from routing_tools.sources import read_script


@pytest.mark.parametrize("name", sync_variants.SCRIPTS)
def test_scripts_differ_only_in_docstring_and_variant_block(name):
    actual = (ROOT / name).read_bytes().decode().splitlines(keepends=True)
    expected = sync_variants.merge_scripts(
        ROOT / "ppo_target_decoupled.py", ROOT / name
    ).splitlines(keepends=True)
    diff = "".join(difflib.unified_diff(expected, actual, "ppo_target_decoupled.py", name))
    assert not diff, f"run scripts/sync_variants.py on the file that you edited:\n{diff}"


@pytest.mark.parametrize("module", VARIANTS)
def test_defaults_are_shared(module):
    changed = {
        key
        for key, value in asdict(module.SharedArgs()).items()
        if getattr(module.Args(), key) != value
    }
    assert changed == ({"aux_coef"} if module.__name__ == "ppo_long_only" else set())


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "experiments", tmp_path / "experiments")
    for name in sync_variants.SCRIPTS:
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def test_sync_copies_shared_code_and_refreshes_the_diffs(checkout):
    old = "\nimport torch\n"
    new = "\nimport torch\nimport math\n"
    (checkout / "ppo_mine.py").write_text("mine")
    replace_text(checkout / "ppo_error_router.py", old, new)
    sync_variants.sync_variants(checkout / "ppo_error_router.py")
    for path in [*(checkout / name for name in sync_variants.SCRIPTS), *checkout.glob("*/*.diff")]:
        original = ROOT / path.relative_to(checkout)
        assert read_script(path)[1] == read_script(original)[1].replace(old, new)
        assert path.read_text() != original.read_text()
        assert path.read_text()[:40] == original.read_text()[:40]  # a diff keeps its description
    assert (checkout / "ppo_mine.py").read_text() == "mine"


def test_sync_names_a_diff_that_no_longer_applies(checkout):
    diff_path = checkout / "experiments/mystery.diff"
    (line,) = [line.value for line in read_diff(diff_path).hunks[0] if line.is_removed]
    replace_text(checkout / "ppo_error_router.py", line, line.rstrip() + "  # edited\n")
    with pytest.raises(InputError, match=r"\.diff does not apply"):
        sync_variants.sync_variants(checkout / "ppo_error_router.py")
    assert diff_path.read_text() == (ROOT / "experiments/mystery.diff").read_text()


@pytest.mark.parametrize("source_edited", [False, True])
def test_sync_never_erases_edits_in_another_script(checkout, source_edited):
    replace_text(checkout / "ppo_long_only.py", "import torch\n", "import torch  # mine\n")
    if source_edited:
        replace_text(checkout / "ppo_error_router.py", "import torch\n", "import torch  # other\n")
    with pytest.raises(InputError, match="ppo_long_only.py.*edits of its own"):
        sync_variants.sync_variants(checkout / "ppo_error_router.py")
    assert "# mine" in (checkout / "ppo_long_only.py").read_text()


def test_sync_needs_the_fences(checkout):
    replace_text(checkout / "ppo_long_only.py", "# ---- End", "# End")
    with pytest.raises(InputError, match="fence"):
        sync_variants.sync_variants(checkout / "ppo_long_only.py")


@pytest.mark.skipif(not shutil.which("patch"), reason="needs patch")
def test_patch_applies_every_diff_as_we_do(checkout):
    diffs = sorted(
        checkout.glob("*/*.diff"),
        key=lambda path: read_diff(path).source_name not in sync_variants.SCRIPTS,
    )
    assert diffs
    for path in diffs:
        diff = read_diff(path)
        subprocess.run(
            ["patch", "-sF0", "-o", diff.target_name, diff.source_name, path],
            cwd=checkout,
            check=True,
        )
        assert (checkout / diff.target_name).read_text() == read_script(path)[1]


@pytest.mark.parametrize("name", sync_variants.SCRIPTS)
def test_lines_fit_side_by_side(name):
    assert max(map(len, (ROOT / name).read_text(encoding="utf-8").splitlines())) <= 100
