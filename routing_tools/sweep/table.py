"""Adds a sweep's runs to its table. No row or column is ever removed."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from routing_analysis.csv_files import encode_csv
from routing_analysis.files import write_files
from routing_analysis.identity import NOT_SETTINGS, compute_identity, hash_code
from routing_analysis.run_frames import (
    BIN_COLUMNS,
    EARLIER,
    MEMORY_COLUMNS,
    STATUS_RANKS,
    get_option_column,
    read_curve_rows,
    read_table,
)
from routing_analysis.runs import format_env

from .arms import ENV_OPTIONS, Arm

KEYS = ["identity", "seed"]
Key = tuple[str, int]


def format_options(arm: Arm) -> dict[str, str]:
    omitted = {*NOT_SETTINGS, *ENV_OPTIONS, "variant", "exp_name"}
    return {
        key: " ".join(map(str, value)) if isinstance(value, list) else str(value)
        for key, value in arm.record.items()
        if key not in omitted
    }


def hash_setup(arm: Arm) -> str:
    """Returns a digest that is equal for arms that differ only in their env and grid values."""
    omitted = {*arm.grid, *ENV_OPTIONS, *filter(arm.takes_default_from_env, arm.record)}
    record = {key: x for key, x in arm.record.items() if key not in omitted}
    return compute_identity({"own_code": {}} | record, hash_code(arm.source.encode()))


def describe_arms(study: str, arms: list[Arm]) -> pd.DataFrame:
    """Returns the cells that all rows of an arm share, indexed by identity."""
    options = pd.DataFrame(map(format_options, arms), [arm.identity for arm in arms])
    grid_options = [option for arm in arms for option in arm.grid]
    cells = options.loc[:, (options.nunique() > 1) | options.columns.isin(grid_options)]
    cells = cells.rename(columns=get_option_column).assign(study=study)
    cells["arm"] = [arm.name for arm in arms]
    cells["setup"] = [hash_setup(arm) for arm in arms]
    if grid_options:
        cells["base_arm"] = [arm.base_name for arm in arms]
        cells["grid"] = [" ".join(arm.grid) for arm in arms]
    return cells


def rename_earlier_rows(rows: pd.DataFrame, arms: list[Arm]) -> list[str]:
    """Returns the `arm` column, with a suffix where an arm's settings or code have changed."""
    setups = defaultdict[str, set[str]](set)  # also cover grid values that this sweep omits
    for arm in arms:
        setups[arm.base_name or arm.name].add(hash_setup(arm))
    current_names = {(format_env(arm.record), arm.name) for arm in arms}
    identities = {arm.identity for arm in arms}
    names = []
    cells = rows.reindex(columns=["identity", "arm", "base_arm", "setup", "env"], fill_value="")
    for identity, name, base_name, setup, env in cells.fillna("").values:
        has_other_setup = setup and setup not in setups.get(base_name or name, {setup})
        is_superseded = has_other_setup or (env, name) in current_names
        if is_superseded and identity not in identities and EARLIER not in name:
            name += f"{EARLIER}{identity[:6]})"
        names.append(name)
    return names


def merge_rows(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Overwrites the cells that `new` has a value for, in the first row with the same KEYS."""
    rows = pd.concat([old, new], ignore_index=True)
    repeats = np.concatenate([frame.groupby(KEYS).cumcount() for frame in (old, new)])
    return rows.groupby([rows.identity.values, rows.seed.values, repeats], sort=False).last()


def encode_curves(table_path: Path, new_rows: pd.DataFrame) -> bytes:
    columns = [*KEYS, "tag", *BIN_COLUMNS]
    new_curves = [
        (row.identity, row.seed, tag, *curve)
        for row in new_rows.itertuples()
        for tag, curve in row.curves.items()
    ]
    curves = pd.concat([read_curve_rows(table_path), pd.DataFrame(new_curves, columns=columns)])
    return encode_csv(curves.drop_duplicates([*KEYS, "tag"], keep="last"), digits=4)


def select_arm_rows(rows: pd.DataFrame, arms: list[Arm]) -> pd.DataFrame:
    """Returns the rows of `arms`, ordered by arm and then by seed."""
    identities = pd.DataFrame({"identity": [arm.identity for arm in arms]})
    return identities.merge(rows.sort_values("seed"))


def update_table(path: Path, new_rows: dict[Key, dict], study: str, arms: list[Arm]) -> None:
    """Keeps an old row that outranks the new one. The caller must hold the table's lock."""
    arm_cells = describe_arms(study, arms)
    columns = dict.fromkeys(["study", "arm", "seed", "command", *arm_cells, "status", "identity"])
    rows = read_table(path) if path.exists() else pd.DataFrame(columns=list(columns))
    ranks = {(x.identity, x.seed): STATUS_RANKS[x.status] for x in rows.itertuples()}
    accepted = [x for key, x in new_rows.items() if STATUS_RANKS[x["status"]] >= ranks.get(key, 0)]
    files = {}
    if accepted:
        new = select_arm_rows(pd.DataFrame(accepted), arms)
        files[path.with_suffix(".curves.csv")] = encode_curves(path, new)
        rows = merge_rows(rows, new.drop(columns=MEMORY_COLUMNS))
    arms_by_identity = {arm.identity: arm for arm in arms}
    keys = select_arm_rows(rows, arms)[KEYS].drop_duplicates()
    keys["command"] = [arms_by_identity[x].format_command(seed) for x, seed in keys.values]
    rows = merge_rows(rows, keys.join(arm_cells, on="identity"))
    rows["arm"] = rename_earlier_rows(rows, arms)
    write_files(files | {path: encode_csv(rows)})
