"""What `pip install` gives, outside the checkout."""

from conftest import ROOT, run_python

CHECK = """
import importlib, importlib.metadata, pathlib, sys
site, root = map(pathlib.Path, sys.argv[1:])
for path in site.rglob("*.py"):
    module = importlib.import_module(".".join(path.relative_to(site).with_suffix("").parts))
    assert pathlib.Path(module.__file__) == path, module
(package,) = importlib.metadata.distributions(path=[str(site)])

def run_command(*argv):
    sys.argv = list(argv)
    package.entry_points[argv[0]].load()()

sys.modules["routing_tools.sweep.arms"].parse_arm("a", "cross_validated_decoy.diff", 1, [])
sys.modules["routing_analysis.report"].draw_figures = lambda *_: []  # slow, and tested elsewhere
run_command("ppo_sweep", str(root / "tests/stub_script.py"), "--seeds", "1")
run_command("ppo_replay", str(root / "docs/agents/long_only"), "--episodes", "1", "--csv", "a.csv")
for name in package.entry_points.names:
    try:
        run_command(name, "--help")
    except SystemExit as stop:
        print("command:", name, stop.code)
"""


def test_every_module_imports_and_every_command_runs(tmp_path):
    site = tmp_path / "site"
    options = "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", site
    result = run_python("-m", "pip", "install", *options, ROOT, cwd=tmp_path)
    assert not result.returncode, result.stderr
    assert {path.suffix for path in site.glob("experiments/*")} == {".diff"}
    result = run_python("-c", CHECK, site, ROOT, cwd=tmp_path, PYTHONPATH=str(site))
    ran = [line.split()[1:] for line in result.stdout.splitlines() if line.startswith("command:")]
    assert sorted(ran) == sorted([x.name, "0"] for x in site.glob("bin/*")), result.stderr
    assert len(ran) == 7 and (tmp_path / "a.csv").exists()
