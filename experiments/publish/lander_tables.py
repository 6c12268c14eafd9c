"""The tables that show when routing fails on the lander, and why."""

import re
from collections.abc import Iterator
from pathlib import Path

from routing_analysis.csv_files import read_csv

from ..studies import DISCOUNTS, INTERVENTIONS, RULES
from . import cells
from .cells import Row, format_estimate, format_mean, format_number, format_t_test
from .study_arms import (
    ATTENTION,
    CROSS_VALIDATED,
    DECOUPLED,
    ERROR,
    GAMMAS,
    LONG,
    get_median_run,
    read_arms,
    subtract_arms,
)

OUTCOME_TITLES = {  # the keys are those of flights.csv
    "lands": "Lands",
    "crashes": "Crashes",
    "hovers": "Times out in the air",
    "fidgets on the ground": "Times out on the ground",
    "flies off": "Leaves the screen",
}
DESCRIPTIONS = {
    LONG: ("ppo_long_only.py", "the 0.999 head"),
    DECOUPLED: ("ppo_target_decoupled.py", "the 0.999 head; the critic also learns the others"),
    ERROR: ("ppo_error_router.py", "a mixture that favours small errors"),
    ATTENTION: ("ppo_attention_router.py", "a mixture learned from the policy loss"),
    CROSS_VALIDATED: (
        "experiments/cross_validated_router.diff",
        "a mixture trained to agree with the long head's gradient",
    ),
}


def tabulate_headline(directory: Path) -> Iterator[Row]:
    arms = read_arms(directory, "remedy") | read_arms(directory, "defaults")
    for name, (link, description) in DESCRIPTIONS.items():
        yield {
            "": f"[{name}]({link})",
            "The actor's advantage": description,
            "Score": format_mean(arms[name].score),
            "Worst seed": format_number(arms[name].score.min()),
            "Steps to 200": cells.format_steps_to_threshold(arms[name]),
        }


def tabulate_agents(directory: Path) -> Iterator[Row]:
    for name, arm in read_arms(directory, "agents").items():
        run = get_median_run(arm)
        row = {"": name, "Seed": str(run.name), "Its score": format_number(run.score)}
        yield row | {"All seeds": ", ".join(map(format_number, sorted(arm.score)))}


def tabulate_heads(directory: Path) -> Iterator[Row]:
    study = read_arms(directory, "heads")
    for gamma in DISCOUNTS:
        row = {"Shortest head": gamma}
        row["Alone"] = format_mean(study[f"{gamma} head alone"].score, bold_above=200)
        if (routed := study.get(f"{ATTENTION}, from {gamma}")) is not None:
            for rule in RULES:
                scores = study[f"{rule}, from {gamma}"].score
                row[rule.capitalize()] = format_mean(scores, bold_above=200)
            weight = routed[f"weights/gamma_{gamma}_late"].mean()
            row["Attention's late weight on it"] = format_number(weight, 2)
        yield row


def tabulate_two_heads(directory: Path) -> Iterator[Row]:
    paper = read_arms(directory, "paper")
    for rule in (ATTENTION, ERROR):
        arm = read_arms(directory, "heads")[f"{rule}, author's"]
        row = {"Two long heads": rule, "Score": format_mean(arm.score)}
        for title, other in {"its four heads": rule, "decoupled (exploratory)": DECOUPLED}.items():
            row[f"Minus {title}"] = format_estimate(subtract_arms(arm, paper[other]).estimate)
        yield row


def tabulate_mixtures(directory: Path) -> Iterator[Row]:
    flights = read_csv(directory / "flights.csv", ["arm", "outcome", "episodes"], "episodes")
    for name, arm in read_arms(directory, "mixtures").items():
        counts = flights[flights.arm == name].groupby("outcome").episodes.sum()
        shares = (counts / counts.sum()).reindex(OUTCOME_TITLES, fill_value=0)
        outcomes = shares.map("{:.0%}".format).rename(OUTCOME_TITLES)
        yield {"": name, "Score": format_mean(arm.score), **outcomes}


def tabulate_mechanism(directory: Path) -> Iterator[Row]:
    study = read_arms(directory, "mechanism")
    for name in INTERVENTIONS:
        row = {"Intervention": name}
        for title, suffix in {"Standardised": "", "Not standardised": ", not standardised"}.items():
            weights = study[name + suffix][[f"weights/gamma_{gamma}_late" for gamma in GAMMAS]]
            index = weights.mean().argmax()
            head = "decoy" if name == "decoy" and index == 1 else GAMMAS[index]
            text = format_mean(weights.iloc[:, index], 2, bold_above=0.5)
            row[title] = re.sub(r"^\**", rf"\g<0>{head}: ", text)
        yield row


def tabulate_mechanism_details(directory: Path) -> Iterator[Row]:
    study = read_arms(directory, "mechanism")
    noisy = study["noise on 0.5, not standardised"]
    noise = subtract_arms(noisy, study["no change, not standardised"], "weights/gamma_0.5_late")
    decoy_weights = study["decoy, not standardised"]["weights/gamma_0.9_late"]
    shares = study["0.5 head x 100"]["short_head_share_late"]
    for measure, estimate in {
        "not standardised: what noise adds to the 0.5 head's weight": format_t_test(noise, 2),
        "not standardised: the decoy's weight": format_mean(decoy_weights, 2),
        "0.5 head x 100: its share of the mixture's magnitude (exploratory)": format_mean(
            shares, 2
        ),
        "decoy: the score (exploratory)": format_mean(study["decoy"].score),
    }.items():
        yield {"": measure, "Estimate": estimate}


def tabulate_remedy(directory: Path) -> Iterator[Row]:
    study = read_arms(directory, "remedy")
    router = study[CROSS_VALIDATED]
    steps = subtract_arms(router, study[DECOUPLED], "capped_steps")
    for measure, estimate in {
        "score, minus decoupled's": format_t_test(subtract_arms(router, study[DECOUPLED]), 1),
        "thousand steps to 200, minus decoupled's": format_t_test(steps, unit=1000),
        "late weights": cells.format_late_weights(router),
        "late weight on a decoy": format_mean(study["with a decoy"]["weights/gamma_0.9_late"], 2),
        "score with that decoy": format_mean(study["with a decoy"].score),
    }.items():
        yield {"The cross-validated router's": measure, "Estimate": estimate}
