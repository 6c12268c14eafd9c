"""The named studies: their arms and seeds, and what was fixed about each before it ran.

Every arm runs seeds 1 to n, none is dropped, and tuning used seeds from 1000 up. Arms that share
seeds are compared by a paired t-test, two-sided, with its 95% interval. "Late" is the last tenth of
a run's updates. Any estimate that is not named here is exploratory.
"""

# Every option is spelled out, so that these stay the author's settings whatever our defaults become.
AUTHOR = (
    "--num-envs 8 --num-steps 256 --update-epochs 10 --num-minibatches 8 --learning-rate 2.5e-4 "
    "--gae-lambda 0.95 --clip-coef 0.2 --ent-coef 0.01 --clip-vloss --no-norm-obs --reward-scale 1 "
    "--no-bootstrap-timeouts --activation tanh --layer-norm False --critic-gain 1 --log-std -1.2 "
    "--joint-grad-clip --no-stagger-starts --optimizer adam --weight-decay 0 --ent-duration inf "
    "--actor-layer-norm False"
)
EQ_3 = "--vf-coef 0.125"  # the author's routers average the heads' losses, where Eq. 16 adds them
FOUR = {
    "long only": "ppo_long_only.py",
    "target decoupled": "ppo_target_decoupled.py",
    "error router": "ppo_error_router.py",
    "attention router": "ppo_attention_router.py",
}

# Each arm's name, command and number of seeds, and then its grid if it has one.
STUDIES: dict[str, list[tuple]] = {}

# The first seeds of `defaults`, at full length: shorter runs stop before long only has landed.
STUDIES["quick"] = [(arm, script, 3) for arm, script in FOUR.items()]

# The paper's claims, at our defaults and at the author's settings. Measures: the score; the router's
# late entropy and weights; HackRate, early and at its peak, against 1/4 and against its chance
# level; the heads' early standard deviation; the long advantage's late variance; and, for the auxiliary heads,
# the ratio of standard deviations over seeds and the worst seed.
STUDIES["defaults"] = [(arm, script, 20) for arm, script in FOUR.items()]
STUDIES["paper"] = [
    ("long only", f"ppo_long_only.py {AUTHOR}", 32),
    ("target decoupled", f"ppo_target_decoupled.py {AUTHOR}", 32),
    ("error router", f"ppo_error_router.py {AUTHOR} {EQ_3}", 10),
    ("attention router", f"ppo_attention_router.py {AUTHOR} {EQ_3}", 10),
]
# The table of `paper` has no curves, so these runs are for its figure alone.
STUDIES["paper_curves"] = [("attention router", f"ppo_attention_router.py {AUTHOR} {EQ_3}", 5)]

# Measure: the score, against the same seeds of `defaults`. A router is rescued if its mean passes 200.
STUDIES["controls"] = [
    ("one-step error", "ppo_error_router.py --error-signal one-step", 5),
    ("attention, no gradient", "ppo_attention_router.py --no-router-gradient", 5),
    ("attention, no normalisation", "ppo_attention_router.py --no-norm-adv", 5),
    ("attention, calibrated", "ppo_attention_router.py --calibrate-heads", 5),
    ("error, calibrated", "ppo_error_router.py --calibrate-heads", 5),
]

# Does the router's objective favour the head that is easiest to predict? Measure: each head's late
# weight. A head wins if the interval of its weight lies above 1/2. The predicted winners:
#   no change         the 0.5 head
#   noise on 0.5      the 0.9 head
#   noise on 0.5, 0.9 the 0.99 head
#   decoy             the decoy, in the 0.9 head's place, though it is the smallest head
#   0.5 head x 0.1    the 0.9 head, since the gradient at a head's logit shrinks with its size
#   0.5 head x 100    none. By the paper's account the 0.5 head, now by far the largest, would win.
# Not standardised, the objective follows a head's mean in each state (Eq. 8), which noise does
# not change and the decoy does not have. So noise leaves the 0.5 head's weight as it is (paired
# with no change), and the decoy does not win.
INTERVENTIONS = {
    "no change": "ppo_attention_router.py",
    "noise on 0.5": "noisy_heads.diff --noisy-heads 1",
    "noise on 0.5, 0.9": "noisy_heads.diff --noisy-heads 2",
    "decoy": "decoy_head.diff",
    "0.5 head x 0.1": "scaled_head.diff --head-scale 0.1",
    "0.5 head x 100": "scaled_head.diff --head-scale 100",
}
STUDIES["mechanism"] = [
    (arm + suffix, f"{command}{option} --envpool --total-timesteps 120000", 10)
    for suffix, option in [("", ""), (", not standardised", " --no-norm-adv")]
    for arm, command in INTERVENTIONS.items()
]

# Measure: the score at each fixed weight on the long head; the other heads share the rest evenly.
# And how the agents' flights end. Prediction: the 0.9 head stays up because the env charges for speed
# at once and rewards descent slowly, so with that charge hidden, most of its flights reach the ground.
# This is our second explanation. The first, that it avoids the crash's penalty, failed its test.
STUDIES["mixtures"] = [
    ("long weight 0.25", "ppo_error_router.py --temperature inf", 5),
    ("long weight 0.49", "fixed_weights.diff --weights 0.17 0.17 0.17 0.49", 5),
    ("long weight 0.7", "fixed_weights.diff --weights 0.1 0.1 0.1 0.7", 5),
    ("long weight 0.85", "fixed_weights.diff --weights 0.05 0.05 0.05 0.85", 5),
    ("long weight 1", "ppo_target_decoupled.py", 5),
    ("0.5 head alone", "ppo_long_only.py --gammas 0.5", 5),
    ("0.9 head alone", "ppo_long_only.py --gammas 0.9", 5),
    ("0.9 head alone, free speed", "free_speed.diff --gammas 0.9", 5),
]

# Measures: the mean and the worst score; then score and steps to 200, each paired with decoupled's.
# A run that never reaches 200 counts at its full length. The decoy is rejected if the interval of its
# late weight lies under 1/4.
STUDIES["remedy"] = [
    ("target decoupled", "ppo_target_decoupled.py", 20),
    ("cross-validated router", "cross_validated_router.diff", 20),
    ("with a decoy", "cross_validated_decoy.diff", 5),
]

# Does routing fail just when the critic has a head that would fail alone? Measure: the score. An arm
# lands if its interval lies above 200, fails if it lies under 200, and is otherwise undecided.
# The answer is yes for a rule if it lands at no shortest discount that fails alone, and fails at
# none that lands alone. Predictions: alone, 0.5, 0.9 and 0.95 fail, and 0.99 and 0.999 land; we make
# none for 0.97. The answer is yes for the attention router. Even weights and the error router
# dilute a bad head, so they land at 0.97. With the two long heads all three land, and at the
# author's settings each router beats its four heads of `paper`, paired by seed. The attention router
# with the two long heads has 20 seeds, and a second measure: its worst score.
RULES = {
    "attention router": "ppo_attention_router.py",
    "error router": "ppo_error_router.py",
    "even weights": "ppo_error_router.py --temperature inf",
}
LONG_TWO = "0.99 0.999"
OFFERS = {f"0.5 0.9 {LONG_TWO}": 5} | {f"{x} {LONG_TWO}": 5 for x in (0.9, 0.95, 0.97)}
OFFERS[LONG_TWO] = 10
SEED_COUNTS = {("attention router", LONG_TWO): 20}
DISCOUNTS = ["0.5", "0.9", "0.95", "0.97", "0.99", "0.999"]
STUDIES["heads"] = [
    ("{gammas} head alone", "ppo_long_only.py", 5, {"gammas": DISCOUNTS}),
    *(
        (
            f"{rule}, from {gammas.split()[0]}",
            f"{command} --gammas {gammas}",
            SEED_COUNTS.get((rule, gammas), seeds),
        )
        for rule, command in RULES.items()
        for gammas, seeds in OFFERS.items()
    ),
    *(  # with two heads, Eq. 3 is half of Eq. 16
        (f"{rule}, author's", f"{FOUR[rule]} {AUTHOR} --vf-coef 0.25 --gammas {LONG_TWO}", 10)
        for rule in ("attention router", "error router")
    ),
]

# The agents that we ship, and that the README's GIF shows: the seed with each arm's median score.
STUDIES["agents"] = [
    *((arm, FOUR[arm], 5) for arm in ("target decoupled", "error router", "attention router")),
    ("long only", FOUR["long only"], 5),
    *(
        (f"{rule}, two long heads", f"{FOUR[rule]} --gammas {LONG_TWO}", 5)
        for rule in ("error router", "attention router")
    ),
]

# BipedalWalker and Humanoid took no part in choosing the defaults, and Humanoid had never been run.
TASKS = ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "LunarLanderContinuous-v3", "Hopper-v5"]
TASKS += [
    "Walker2d-v5",
    "HalfCheetah-v5",
    "Swimmer-v5",
    "BipedalWalker-v3",
    "Ant-v5",
    "Humanoid-v5",
]
DECOUPLED = f"{FOUR['target decoupled']} --envpool"
STANDING_SCORE = 1200  # a Hopper that stands still for a whole episode scores about 1,000

# How well does target decoupled learn, with no option but the env? Measures: the mean and the worst
# score on each task; and the first step at which the seeds' mean curve passes the best published
# PPO score. Predictions: no Hopper seed scores under STANDING_SCORE, and Hopper's curve passes the
# published score within 500k steps. Walker2d's mean is above 3,000. Ant's is under 2,000.
STUDIES["learner"] = [
    ("target decoupled", f"{DECOUPLED} --env-id {env}", 10 if env == "Hopper-v5" else 5)
    for env in TASKS
]

# What does the 0.999 head need? Each arm takes one ingredient away from the defaults for continuous
# actions, and the last takes all of them away. Measures: the score, paired with the defaults', and
# the number of Hopper seeds under STANDING_SCORE. An ingredient is needed on a task if the interval
# of the difference lies under 0. Adam has its best learning rate from tuning, and two more tasks.
# SOAP is the default only if it is needed on some task, and Adam is shown to be better on none.
# Predictions: Hopper needs the actor's LayerNorm and the entropy bonus, Walker2d needs SOAP, and on
# both tasks the last arm is worse than any other.
INGREDIENTS = {
    "Adam": "--optimizer adam --learning-rate 2e-3",
    "no LayerNorm in the actor": "--actor-layer-norm False",
    "no LayerNorm in the critic": "--layer-norm False",
    "no entropy bonus": "--ent-coef 0",
    "no entropy decay": "--ent-duration inf",
    "no weight decay": "--weight-decay 0",
    "λ = 0.95": "--gae-lambda 0.95",
    "128-step rollouts": "--num-steps 128 --num-minibatches 8 --update-epochs 3",
    "joint gradient clip": "--joint-grad-clip",
}
ABLATIONS = {"defaults": ""} | INGREDIENTS | {"all of these": " ".join(INGREDIENTS.values())}
STUDIES["ingredients"] = [
    (arm, f"{DECOUPLED} {ABLATIONS[arm]} --env-id {env}", seeds)
    for env, seeds, arms in [
        ("Hopper-v5", 10, list(ABLATIONS)),
        ("Walker2d-v5", 5, list(ABLATIONS)),
        ("HalfCheetah-v5", 5, ["defaults", "Adam"]),
        ("LunarLanderContinuous-v3", 5, ["defaults", "Adam"]),
    ]
    for arm in arms
]

# Is SOAP better than Adam? This study was added after `ingredients` failed to meet its rule on
# Walker2d and HalfCheetah: SOAP's mean was over 800 higher on both, but both intervals included 0.
# It takes HalfCheetah, the cheaper of the two, and only seeds that had not been run. Twelve give a
# power of about 0.8 at the difference seen so far. Measure: the paired difference in score.
# This replaces the first condition of that rule, and there will be no further attempt: SOAP stays
# the default if the interval lies above 0, and otherwise Adam replaces it.
# Prediction: the interval lies above 0.
FIRST_UNSEEN_SEED = 6
STUDIES["optimizers"] = [
    (arm, f"{DECOUPLED} {ABLATIONS[arm]} --env-id HalfCheetah-v5", 17)
    for arm in ("defaults", "Adam")
]

# Does it help to start on the 0.99 head? This study was added after one Hopper seed of `learner` stood
# still, so Hopper gets ten more seeds. Measures: the number of Hopper seeds under STANDING_SCORE, and
# the paired difference in score. The schedule joins `tasks` if none of its seeds stands still, and it
# is shown to be worse on neither task. Predictions: none stands still, and neither interval excludes 0.
STUDIES["schedule"] = [
    (arm, f"{command} --env-id {env}", seeds)
    for env, seeds in [("Hopper-v5", 20), ("Walker2d-v5", 5)]
    for arm, command in [
        ("target decoupled", DECOUPLED),
        ("horizon schedule", "horizon_schedule.diff --envpool"),
    ]
]

# Measures: each arm's score and late weights on each task. The interquartile mean over tasks and
# seeds, with a stratified bootstrap interval, where a task is scaled from 0 at the start of training
# (or its worst score, if lower) to 1 at its best score. And each arm's worst task: its mean's gain
# over that 0, as a share of the best single discount's (0.99, 0.995, or long only's 0.999).
# A rule needs no discount tuned if that share is 0.9 or more. Auxiliary heads help on a task if the
# interval of decoupled minus long only lies above 0. Predictions: target decoupled is above 0.99 in
# the aggregate, but falls short of 0.9 on some task. Auxiliary heads help on no task. Both routers
# are below each single discount in the aggregate.
PLAIN = {f"one head at {x}": f"ppo_long_only.py --gammas {x}" for x in (0.99, 0.995)}
STUDIES["tasks"] = [
    (arm, f"{command} --envpool", 5, {"env_id": TASKS}) for arm, command in (FOUR | PLAIN).items()
]
