"""Names the runs of directories by their script and by the settings that vary among them."""

import re

import pandas as pd

from .identity import MODULE_PREFIX, get_settings
from .runs import Run

SCRIPT_NAMES = {
    "ppo_long_only": "long only",
    "ppo_target_decoupled": "target decoupled",
    "ppo_error_router": "error router",
    "ppo_attention_router": "attention router",
    "ppo_cross_validated_router": "cross-validated router",
}


def shorten_numbers(text: str) -> str:
    """Rounds each number of more than 8 decimals to 4 significant digits."""
    return re.sub(r"\d+\.\d{9,}(e-?\d+)?", lambda match: f"{float(match[0]):.4g}", text)


def format_settings(run: Run) -> dict[str, str]:
    """Omits the settings that the script's name or the env's name implies."""
    script = run.record["variant"]
    settings = get_settings(run.record)
    for key in ("variant", "env_id", "env_kwargs"):
        settings.pop(key, None)
    if settings.get("exp_name") == script:
        del settings["exp_name"]
    if script == "ppo_long_only" and settings.get("aux_coef") == 0:
        del settings["aux_coef"]
    return {key: str(value).replace(", ", " ") for key, value in settings.items()}


def format_versions(digests: pd.Series) -> pd.Series:
    """Numbers the distinct digests in order of appearance."""
    numbers = {digest: number for number, digest in enumerate(digests.dropna().unique(), 1)}
    return digests.map(lambda x: f"version {numbers[x]} ({x[:6]})" if x in numbers else None)


def label_runs(runs: list[Run]) -> list[str]:
    """Takes runs oldest first. A setting that differs only between envs is omitted."""
    settings = pd.DataFrame(map(format_settings, runs), range(len(runs)), dtype=object)
    envs = pd.Series([run.env for run in runs])
    scripts = pd.Series([run.record["variant"] for run in runs])
    digests = pd.Series([run.code_digest for run in runs], dtype=object)
    labels = scripts.replace(SCRIPT_NAMES)
    for key, values in settings.items():
        varies_in_env = values.groupby(envs).nunique().max() > 1
        varies_in_script = values.groupby([envs, scripts]).nunique(dropna=False).max() > 1
        if varies_in_env or varies_in_script or key == "exp_name":
            prefix = f", {key}="
            if key.startswith(MODULE_PREFIX):
                prefix = f", own {key.removeprefix(MODULE_PREFIX)} "
                values = format_versions(values)
            labels += (prefix + values.astype(str)).fillna("")
    for _, script_digests in digests.groupby(scripts):
        if script_digests.nunique(dropna=False) > 1:
            versions = format_versions(script_digests).fillna("not recorded")
            labels[versions.index] += ", code " + versions
    return [shorten_numbers(label) for label in labels]
