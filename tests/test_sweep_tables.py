"""Sweep tables, as earlier releases wrote them and as spreadsheets save them."""

import csv
import io
import re
import shutil

import pytest
from conftest import ROOT
from run_fixtures import make_rows, read_csv, read_results, read_scores, write_run, write_table

from routing_analysis.console import InputError
from routing_analysis.run_frames import write_score_table
from routing_analysis.summaries import summarize_curves
from routing_tools.sweep.arms import parse_arm
from routing_tools.sweep.table import update_table

SAMPLE = ROOT / "tests/data/tables-2/quick.csv"


def describe_table(path):
    results = read_results(path)
    return results.runs[["label", "seed", "score"]].to_csv(), summarize_curves(results).to_csv()


def resave_sample(directory, transform, delimiter=","):
    shutil.copytree(SAMPLE.parent, directory, dirs_exist_ok=True)
    lines = transform(list(csv.reader(io.StringIO(SAMPLE.read_text()))))
    with open(directory / SAMPLE.name, "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(lines)
    return directory / SAMPLE.name


def use_decimal_commas(lines):
    return [[re.sub(r"^(-?\d+)\.(?=[\de-]+$)", r"\1,", cell) for cell in line] for line in lines]


@pytest.mark.parametrize("name", ["tables-1/paper.csv", "tables-2/quick.csv", "tables-3/grid.csv"])
def test_an_earlier_releases_table_gives_its_scores_and_survives_a_rewrite(tmp_path, name):
    table = shutil.copytree(ROOT / "tests/data", tmp_path / "data") / name
    old_rows = read_csv(table)
    runs = read_results(table).runs
    expected = sorted(float(row["final_return"]) for row in old_rows if row["final_return"])
    assert len(runs) == len(old_rows) and sorted(runs.score[~runs.failed]) == expected
    arm = parse_arm("new", "ppo_long_only.py", 1, [])
    arm.record = {"env_id": "Env-v0"}
    update_table(table, {}, "study", [arm])
    for old, new in zip(old_rows, read_csv(table), strict=True):
        assert old.items() <= new.items()


@pytest.mark.parametrize(
    "transform, delimiter",
    [
        (list, "\t"),
        (use_decimal_commas, ";"),
        (lambda lines: [[name.upper() for name in lines[0]], *lines[1:], [""] * 3, []], ","),
        (lambda lines: [[f" {cell} " for cell in line] for line in lines], ","),
        (lambda lines: [[name.title().replace("_", " ") for name in lines[0]], *lines[1:]], ";"),
    ],
)
def test_a_table_saved_by_a_spreadsheet_gives_the_same(tmp_path, transform, delimiter):
    assert describe_table(resave_sample(tmp_path, transform, delimiter)) == describe_table(SAMPLE)


def test_a_thousands_separator_is_not_read_as_a_decimal_point(tmp_path):
    table = resave_sample(tmp_path, use_decimal_commas, ";")
    table.write_text(table.read_text().replace("999424", "999.424"))
    with pytest.raises(InputError, match="line 2: steps is '999.424'"):
        read_results(table)


def test_an_identity_that_became_a_number_is_restored_or_reported(tmp_path):
    identity = read_csv(SAMPLE)[0]["identity"]
    table = resave_sample(tmp_path, list)
    curves = table.with_suffix(".curves.csv")
    curves.write_text(curves.read_text().replace(identity, "001234567890"))
    table.write_text(SAMPLE.read_text().replace(identity, "1234567890"))
    assert describe_table(table) == describe_table(SAMPLE)
    table.write_text(SAMPLE.read_text().replace(identity, "1.23457E+09"))
    with pytest.raises(InputError, match="identity.*spreadsheet rounded"):
        read_results(table)


@pytest.mark.parametrize(
    "line, message",
    [
        (b"a,1,c,many,", "line 3: final_return is 'many'"),
        (b"a,1.5,c,1,", "line 3: seed is '1.5'"),
        (b",1,c,1,", "line 3: arm is ''"),
        (b"a,1,c,1,done", "line 3: status is 'done'"),
        (b"a,1,c,1", "line 3 has fewer cells"),
        (b"a,1,c,1,,", "line 3"),
        (b"\xe9,1,c,1,", "UTF-8"),
    ],
)
def test_an_invalid_row_is_named(tmp_path, line, message):
    (tmp_path / "t.csv").write_bytes(b"arm,seed,command,final_return,status\n\n" + line)
    with pytest.raises(InputError, match=message):
        read_results(tmp_path / "t.csv")


def test_different_commands_under_one_name_are_not_pooled(tmp_path):
    write_table(tmp_path / "a.csv", make_rows("mine", [1, 2], "python a.py", study="first"))
    write_table(tmp_path / "b.csv", make_rows("mine", [3, 4, 5], "python b.py", study="second"))
    scores = read_scores(tmp_path / "*.csv")
    assert {label.split(",")[0]: x for label, x in scores.items()} == {
        "mine (first": [1, 2],
        "mine (second": [3, 4, 5],
    }


def test_a_table_of_evaluation_scores_is_never_pooled_with_training_scores(tmp_path, capsys):
    for seed in (1, 2):
        write_run(tmp_path / "runs", seed, [-900, seed])
    write_run(tmp_path / "runs", 3, [], finished=False, failure="NaN")
    runs = read_results(tmp_path / "runs").runs
    write_score_table(
        tmp_path / "e.csv", runs.assign(final_return=[50, 60, None], command="greedy")
    )
    assert read_scores(tmp_path / "e.csv") == {"long only": [50, 60, 50]}
    scores = read_scores(tmp_path / "e.csv", tmp_path / "runs")
    assert [x[:2] for x in scores.values()] == [[1, 2], [50, 60]]
    assert "no curves" not in capsys.readouterr().err
