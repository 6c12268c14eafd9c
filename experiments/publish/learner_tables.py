"""The tables that show how well the defaults learn, and which of them matter."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from routing_analysis.curves import RETURN

from ..studies import FIRST_UNSEEN_SEED, STANDING_SCORE
from . import cells
from .cells import Row, format_number
from .study_arms import DECOUPLED, read_arms, read_arms_by_env, read_study, subtract_arms
from .task_tables import get_task_name

# PPO's scores in the benchmarks of RL Baselines3 Zoo, Tianshou and CleanRL.
PUBLISHED: dict[str, dict[str, float]] = {
    "RL Zoo": {
        "CartPole": 500,
        "Acrobot": -73.5,
        "Pendulum": -172,
        "LunarLanderContinuous": 271,
        "Hopper": 2410,
        "HalfCheetah": 5819,
        "Walker2d": 3479,
        "Swimmer": 282,
        "BipedalWalker": 288,
        "Ant": 1327,
    },
    "Tianshou": {"Hopper": 2609, "HalfCheetah": 5784, "Walker2d": 3589, "Swimmer": 67, "Ant": 3258},
    "CleanRL": {"Hopper": 2383, "HalfCheetah": 1443, "Walker2d": 2288},
}


def get_published_scores(env: str) -> dict[str, float]:
    task = get_task_name(env)
    return {library: scores[task] for library, scores in PUBLISHED.items() if task in scores}


def format_steps_to_score(curves: pd.DataFrame, label: str, score: float) -> str:
    """Finds the first bin in which the mean return over the seeds is at least `score`."""
    returns = curves[(curves.label == label) & (curves.tag == RETURN)].groupby("step").value.mean()
    steps = returns.index[returns >= score]
    return f"{steps[0] / 1000:.0f}k" if len(steps) else "never"


def tabulate_published(directory: Path) -> Iterator[Row]:
    for env, study in read_arms_by_env(directory, "learner").items():
        row = {"": get_task_name(env), "Ours": format_number(study[DECOUPLED].score.mean())}
        scores = {name: format_number(x) for name, x in get_published_scores(env).items()}
        yield row | dict.fromkeys(PUBLISHED, "") | scores


def tabulate_learner(directory: Path) -> Iterator[Row]:
    curves = read_study(directory, "learner").curves
    for env, study in read_arms_by_env(directory, "learner").items():
        arm = study[DECOUPLED]
        row = {"": get_task_name(env)} | cells.format_scores(arm, 0)
        if scores := get_published_scores(env).values():
            row["Best published PPO"] = format_number(max(scores))
            row["Steps to it"] = format_steps_to_score(curves, arm.label.iloc[0], max(scores))
        yield row


def compare_optimizers(task: str, soap: pd.DataFrame, adam: pd.DataFrame) -> Row:
    row = {"": task, "Seeds": f"{adam.index.min()} to {adam.index.max()}"}
    for title, arm in {"SOAP": soap.loc[adam.index], "Adam": adam}.items():
        row[title] = format_number(arm.score.mean())
        if task == "Hopper":
            row[title] += f" ({(arm.score < STANDING_SCORE).sum()} standing)"
    return row | {"SOAP minus Adam": cells.format_t_test(subtract_arms(soap, adam))}


def tabulate_optimizers(directory: Path) -> Iterator[Row]:
    for env, study in read_arms_by_env(directory, "ingredients").items():
        yield compare_optimizers(get_task_name(env), study["defaults"], study["Adam"])
    study = read_arms(directory, "optimizers")
    soap, adam = (
        study[name].query(f"seed >= {FIRST_UNSEEN_SEED}") for name in ("defaults", "Adam")
    )
    yield compare_optimizers("HalfCheetah, again", soap, adam)
