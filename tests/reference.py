"""Multi-timescale PPO, written slowly from the paper: one sample and one head at a time, in double precision.

It shares no code with the scripts. From the transitions and the initial weights,
it computes the expected weights and logs.
"""

import math
from collections import defaultdict
from statistics import fmean, median, pvariance, stdev, variance

import numpy as np
import torch


def run_network(weights, name, x, activation):
    layers = sorted({key.rpartition(".")[0] for key in weights if key.startswith(name + ".")})
    for i, layer in enumerate(layers):
        weight, bias = weights[layer + ".weight"], weights[layer + ".bias"]
        if weight.dim() == 1:  # a LayerNorm
            x = weight * (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt() + bias
        else:
            x = weight @ (getattr(torch, activation)(x) if i else x) + bias
    return x


def softmax(z):
    return z.exp() / z.exp().sum()


class Reference:
    def __init__(self, variant, args, weights):
        self.variant, self.args = variant, args
        self.weights = {key: value.double().requires_grad_() for key, value in weights.items()}
        self.moments = {key: (0, 0) for key in weights}
        self.optimizer_steps = 0
        self.past_obs = []  # the observations of earlier rollouts
        self.mean_squares = []
        self.running_sum = defaultdict(float)
        self.logged = defaultdict(list)

    def normalize_obs(self, obs):
        if self.args.norm_obs and self.past_obs:
            obs = (obs - np.mean(self.past_obs, 0)) / np.std(self.past_obs, 0)
        return torch.tensor(
            np.clip(obs, -10, 10) if self.args.norm_obs else obs, dtype=torch.float64
        )

    def predict_values(self, x):
        """Eq. 2, in the env's units."""
        return run_network(self.weights, "critic", x, self.args.activation) / self.scale

    def evaluate_action(self, x, action):
        outputs = run_network(self.weights, "actor", x, self.args.activation)
        if "policy.log_std" in self.weights:
            policy = torch.distributions.Normal(outputs, self.weights["policy.log_std"].exp())
        else:
            policy = torch.distributions.Categorical(softmax(outputs))
        return policy.log_prob(torch.tensor(action)).sum(), policy.entropy().sum()

    def measure_scale(self, rollout):
        sums = []
        for env, steps in enumerate(rollout):
            sums += [0] * steps.count(None)
            for step in filter(None, steps):
                self.running_sum[env] = self.args.gammas[-1] * self.running_sum[env] + step.reward
                sums.append(self.running_sum[env])
                if step.terminated or step.truncated:
                    self.running_sum[env] = 0
        is_first = not self.mean_squares
        reference_rms = median(abs(x) for x in sums if x) if is_first else 3 / self.scale
        self.mean_squares.append(min(fmean(x**2 for x in sums), 100 * reference_rms**2))
        scale = 3 / math.sqrt(fmean(self.mean_squares))
        if not is_first:
            output_layer = max(key for key in self.weights if key.startswith("critic"))
            for name in ("weight", "bias"):
                self.weights[f"{output_layer.rpartition('.')[0]}.{name}"].data *= scale / self.scale
        self.logged["charts/reward_scale"].append(scale)
        return scale

    def compute_td_error(self, step, k):
        ends = step.terminated or (step.truncated and not self.args.bootstrap_timeouts)
        future = 0 if ends else self.predict_values(self.normalize_obs(step.next_obs))[k].item()
        return (
            step.reward
            + self.args.gammas[k] * future
            - self.predict_values(self.normalize_obs(step.obs))[k].item()
        )

    def build_samples(self, rollout):
        """Eq. 11. A rollout is a list of steps for each env, with None for a reset."""
        samples = []
        for steps in rollout:
            errors = [
                step and [self.compute_td_error(step, k) for k in range(len(self.args.gammas))]
                for step in steps
            ]
            for t, step in enumerate(steps):
                if step is None:
                    continue
                remaining = [*errors[t:], None]
                remaining = remaining[
                    : remaining.index(None)
                ]  # up to the end of the episode or of the rollout
                advantages = [
                    sum(
                        (gamma * self.args.gae_lambda) ** lag * error[k]
                        for lag, error in enumerate(remaining)
                    )
                    for k, gamma in enumerate(self.args.gammas)
                ]
                x = self.normalize_obs(step.obs)
                sample = {"x": x, "action": step.action, "A": advantages, "delta": errors[t]}
                sample["V"] = self.predict_values(x).tolist()
                sample["R"] = [v + a for v, a in zip(sample["V"], advantages, strict=True)]
                sample["log_prob"] = self.evaluate_action(x, step.action)[0].item()
                samples.append(sample)
        table = np.array([sample["A"] for sample in samples])
        if self.args.calibrate_heads:
            table = (table - table.mean(0)) / table.std(0, ddof=1)
        return [
            sample | {"heads": torch.tensor(row)}
            for sample, row in zip(samples, table, strict=True)
        ]

    def compute_weights(self, sample):
        if self.variant == "ppo_attention_router":
            w = softmax(run_network(self.weights, "logits", sample["x"], "tanh"))  # Eq. 4
            return w if self.args.router_gradient else w.detach()
        if self.variant == "ppo_error_router":
            errors = (
                sample["heads"]
                if self.args.error_signal == "gae"
                else torch.tensor(sample["delta"])
            )
            return softmax(-errors.abs().double() / self.args.temperature)  # Eq. 19
        return torch.eye(len(self.args.gammas), dtype=torch.float64)[-1]  # Eq. 14

    def compute_critic_loss(self, sample):
        """Eq. 16, in the critic's units."""
        loss, clip = 0, self.args.clip_coef / self.scale
        for k, value in enumerate(self.predict_values(sample["x"])):
            error = (value - sample["R"][k]) ** 2
            if self.args.clip_vloss:
                clipped = sample["V"][k] + (value - sample["V"][k]).clamp(-clip, clip)
                error = max(error, (clipped - sample["R"][k]) ** 2)
            loss += error / 2 * (1 if k == len(self.args.gammas) - 1 else self.args.aux_coef)
        return loss * self.scale**2

    def train_minibatch(self, minibatch, learning_rate, ent_coef, metrics):
        args, n = self.args, len(minibatch)
        weights = [self.compute_weights(sample) for sample in minibatch]
        routed = [
            w @ sample["heads"] for w, sample in zip(weights, minibatch, strict=True)
        ]  # Eq. 5
        if args.norm_adv:
            mean = sum(routed) / n
            std = (sum((a - mean) ** 2 for a in routed) / (n - 1)).sqrt()
            routed = [(a - mean) / std for a in routed]
        surrogate = entropy = critic = 0
        for sample, w, advantage in zip(minibatch, weights, routed, strict=True):
            log_prob, sample_entropy = self.evaluate_action(sample["x"], sample["action"])
            r = (log_prob - sample["log_prob"]).exp()
            surrogate += (
                min(r * advantage, r.clamp(1 - args.clip_coef, 1 + args.clip_coef) * advantage) / n
            )  # Eq. 15
            entropy += sample_entropy / n
            critic += self.compute_critic_loss(sample) / n
            metrics["losses/old_approx_kl"].append(-math.log(r.item()))
            metrics["losses/approx_kl"].append(r.item() - 1 - math.log(r.item()))
            metrics["losses/clipfrac"].append(not 1 - args.clip_coef <= r <= 1 + args.clip_coef)
            metrics["diagnostics/attention_entropy"].append(
                -sum(x * math.log(x) for x in w.tolist() if x)
            )  # Eq. 12
            self.head_choices.append((w.argmax().item(), sample["heads"].argmax().item()))
            for gamma, x in zip(args.gammas, w.tolist(), strict=True):
                metrics[f"weights/gamma_{gamma}"].append(x)
        metrics["losses/policy_loss"].append(-surrogate.item())
        metrics["losses/entropy"].append(entropy.item())
        metrics["losses/value_loss"].append(critic.item() / self.scale**2)
        self.apply_adam(-surrogate - ent_coef * entropy + args.vf_coef * critic, learning_rate)

    def apply_adam(self, loss, learning_rate):
        gradients = torch.autograd.grad(loss, list(self.weights.values()), materialize_grads=True)
        groups = [self.args.joint_grad_clip or key.startswith("critic") for key in self.weights]
        squares = defaultdict(float)
        for group, g in zip(groups, gradients, strict=True):
            squares[group] += (g**2).sum().item()
        self.optimizer_steps += 1
        for (key, weight), group, g in zip(self.weights.items(), groups, gradients, strict=True):
            g = g * min(1, self.args.max_grad_norm / math.sqrt(squares[group]))
            m, v = self.moments[key]
            self.moments[key] = m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            m, v = m / (1 - 0.9**self.optimizer_steps), v / (1 - 0.999**self.optimizer_steps)
            if key != "policy.log_std":
                weight.data *= 1 - learning_rate * self.args.weight_decay
            weight.data -= learning_rate * m / (v.sqrt() + 1e-5)

    def update(self, rollout, minibatch_inputs, progress):
        """Learns from one rollout. The shuffle is the script's: each minibatch's inputs say which samples it held."""
        args, metrics, self.head_choices = self.args, defaultdict(list), []
        self.scale = args.reward_scale or self.measure_scale(rollout)
        samples = self.build_samples(rollout)
        inputs = torch.stack([sample["x"] for sample in samples])
        learning_rate = args.learning_rate * (1 - progress * args.anneal_lr)
        ent_coef = np.interp(progress / args.ent_duration, [0, 1], [args.ent_coef, 0])
        for _ in range(args.update_epochs):
            epoch = [
                torch.cdist(next(minibatch_inputs).double(), inputs).min(1)
                for _ in range(args.num_minibatches)
            ]
            assert max(match.values.max() for match in epoch) < 1e-3, (
                "the networks got other inputs"
            )
            assert sorted(i for match in epoch for i in match.indices) == list(range(len(samples)))
            for match in epoch:
                minibatch = [samples[i] for i in match.indices]
                self.train_minibatch(minibatch, learning_rate, ent_coef, metrics)

        row = {tag: fmean(values) for tag, values in metrics.items()} | {
            "charts/learning_rate": learning_rate
        }
        row["diagnostics/hack_rate"] = fmean(
            selected == best for selected, best in self.head_choices
        )  # Eq. 18
        row["diagnostics/hack_rate_chance"] = fmean(
            a == b for a, _ in self.head_choices for _, b in self.head_choices
        )
        for k, gamma in enumerate(args.gammas):
            values, advantages, targets = (
                [sample[name][k] for sample in samples] for name in "VAR"
            )
            row[f"values/gamma_{gamma}"] = fmean(values)
            row[f"advantage_std/gamma_{gamma}"] = stdev(advantages)
            row[f"explained_variance/gamma_{gamma}"] = 1 - pvariance(advantages) / pvariance(
                targets
            )
        row["losses/explained_variance"] = row[f"explained_variance/gamma_{args.gammas[-1]}"]
        row["diagnostics/long_advantage_variance"] = variance(sample["A"][-1] for sample in samples)
        steps = [step for same_time in zip(*rollout, strict=True) for step in same_time if step]
        ends = [step for step in steps if step.terminated or step.truncated]
        if ends:
            row["charts/timeout_rate"] = fmean(not step.terminated for step in ends)
        for tag, value in row.items():
            self.logged[tag].append(value)
        self.logged["charts/episodic_return"] += [step.episode_return for step in ends]
        self.logged["charts/episodic_length"] += [step.length for step in ends]
        self.past_obs += [step.obs.astype(float) for step in steps]
