"""Every hyperparameter is checked, and every one does something.

Where its effect is known, that effect is asserted. The losses' settings also have closed forms in
each algorithm's own tests.
"""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from helpers import PLANT, policy_of, set_up_run, tank_data

from offbeat import AIRL, BC, CQL, IQL, SAC, DecQN, InputError, ReBRAC, REValueD
from offbeat.algorithms.registry import ALGORITHMS, algorithm_class
from offbeat.learner.compiled import learn, sample
from offbeat.learner.state import to_arrays
from offbeat.replay.priorities import Priorities

PRIORITIZED = {"prioritized_replay": True}
# For each setting: another value, and any settings that it needs beside it.
OTHER_VALUES = {
    "hidden": (5,), "batch_size": 9, "actor_lr": 0.1, "actor_schedule": "constant",
    "normalize_observations": False, "observation_epsilon": 0.5,
    "deterministic": not BC().deterministic, "actor_dropout": 0.3, "best_fraction": 0.5,
    "discount": 0.5, "tau": 0.5, "critic_lr": 0.1, "layer_norm": True,
    "reward_normalization": "return-range", "reward_scale": 3, "reward_offset": -2, "n_step": 3,
    "prioritized_replay": True, "priority_alpha": 1, "priority_beta": 1, "priority_epsilon": 5,
    "expectile": 0.95, "beta": 0.5, "value_lr": 0.1,
    "min_q_weight": 0.1, "temperature": 0.1, "num_actions": 3, "penalty_gradient": "exact",
    "penalty_draws": 5, "lagrangian": True, "lagrangian_thresh": 1000, "cal_ql": True,
    "bc_iters": 2, "twin_q": False, "actor_hidden": (3,), "initial_alpha": 0.01,
    "target_entropy": 50, "alpha_lr": 0.5, "grad_clip": 1e-7,
    "actor_beta": 50, "critic_beta": 50, "policy_noise": 0.7, "noise_clip": 0.01, "policy_delay": 3,
    "penalty_fade": 0.1, "alpha": 0.01, "critic_warmup": 2, "anchor": 50,
    "bins": 4, "target_period": 2, "epsilon": 0.9, "epsilon_steps": 1000,
    "members": 3, "target": "redq", "regularizer": 5,
    "actor": "mcp", "primitives": 2, "num_demos": 3, "subsample": 4,
    "reward_inputs": "state-action", "reward_hidden": (3,), "shaping": "none",
    "shaping_hidden": (3,), "empowerment_weight": 1, "generator_reward": "f", "absorbing": False,
    "gradient_penalty": 0, "penalty_norm": 0, "log_density_bound": 0.1, "discriminator_lr": 0.1,
    "discriminator_delay": 1, "reward_observations": (0,), "penalty_on": "logit", "sparsity": 5,
    "center_log_density": False, "discriminator_schedule": "constant", "demo_share": 0.75,
    "cloning_weight": 50, "grad_clip_per": "tensor", "atoms": 9, "running_normalization": False,
}  # fmt: skip
NEEDS = {
    "priority_alpha": PRIORITIZED,
    "priority_beta": PRIORITIZED,
    "priority_epsilon": PRIORITIZED,
    "lagrangian_thresh": {"lagrangian": True},
    "primitives": {"actor": "mcp"},
    "center_log_density": {"log_density_bound": 5},
    "grad_clip_per": {"grad_clip": 1e-7},
    "empowerment_weight": {"shaping": "empowerment"},
}
# A shared setting is tried on the first algorithm that has it, and again where an algorithm's
# own code must pass it on.
# DPC's, DIAYN's, PEARL's and Kant's need other batches, and are tried beside their other tests.
PLAIN = [n for n in ALGORITHMS if algorithm_class(n)._regime in (None, "imitation")]
OWNERS = {field: name for name in reversed(PLAIN) for field in algorithm_class(name).fields()}
del OWNERS["freeze_primitives"]  # it needs saved weights: see test_primitives.py
del OWNERS["pruning"], OWNERS["label_smoothing"]  # the saved reward, and endings: see test_airl.py
del OWNERS["replay_half_life"]  # it needs a replay buffer: see test_sac.py
REPEATS = [
    *((field, name) for name in ("cql", "rebrac") for field in ("tau", "critic_lr", "layer_norm")),
    *((field, "sac") for field in ("tau", "critic_lr", "alpha_lr", "grad_clip", "actor_lr")),
    *((field, "decqn") for field in ("tau", "critic_lr", "layer_norm", "grad_clip")),
    ("min_q_weight", "decqn"),
    ("deterministic", "iql"),
    ("actor_dropout", "iql"),
]


logs = functools.cache(tank_data)


def begin(algorithm, online):
    job = set_up_run(algorithm, logs(), PLANT, **{"online_steps" if online else "steps": 4}).job
    algorithm = job.config.algorithm
    state = algorithm.init(jax.random.key(0), job.spec)
    state = dataclasses.replace(state, first_online=np.int32(0) if online else None)
    prioritized = getattr(algorithm, "prioritized_replay", False)
    priorities = Priorities.uniform(job.dataset.size) if prioritized else None
    return job, state, priorities, {}


@functools.cache
def advanced(algorithm, online, updates):
    if not updates:
        return begin(algorithm, online)
    job, state, priorities, _ = advanced(algorithm, online, updates - 1)
    with jax.disable_jit():  # each case would need a program of its own, for a few updates
        batch = sample(job.algorithm, state.step, priorities, job.dataset, np.uint32(0))
        return job, *learn(job.algorithm, state, priorities, job.dataset, np.uint32(0), batch)


def learned(algorithm, online, updates):
    job, state, *_ = advanced(algorithm, online, updates)
    algorithm, observations = job.config.algorithm, logs().observations
    # A change that reaches the actor only through the critics is still too small to see there.
    critic = jax.tree.leaves(state.networks.get("critics"))[:4]
    inputs, rng = job.scalers.observation(observations), np.random.default_rng(0)
    tried = algorithm.explore(algorithm.policy(state), inputs, 4, rng)
    return np.concatenate([policy_of(job, state)(observations), tried, *critic], axis=None)


class Probe:
    """Measurements of an algorithm's first updates."""

    def __init__(self, algorithm, online):
        self.at = functools.partial(advanced, algorithm, online)
        self.job, self.first = self.at(0)[:2]

    def batch(self, update=0):
        _, state, priorities, _ = self.at(update)
        with jax.disable_jit():
            return sample(
                self.job.algorithm, state.step, priorities, self.job.dataset, np.uint32(0)
            )

    def metric(self, name):
        value = self.at(1)[3][name]
        return float(getattr(value, "value", value))

    def move(self, part, update=1):
        """The largest change of a weight in this update."""
        before, after = (to_arrays(self.at(n)[1]) for n in (update - 1, update))
        weights = (n for n in after if n.startswith(part) and not n.endswith(("ends", "extremes")))
        return max(np.abs(after[n] - before[n]).max() for n in weights)

    def moves(self, part):
        return [bool(self.move(part, update)) for update in (1, 2, 3, 4)]

    def widths(self, network):
        arrays = to_arrays(self.first.networks[network])
        return [len(array) for name, array in arrays.items() if name.endswith("bias")]

    def fan_in(self, network):
        return len(self.first.networks[network].layers[0].weight)

    def priorities(self):
        """Those that the first update has set."""
        return np.asarray(self.at(1)[2].sums[0])[np.asarray(self.batch().extras["slots"])]

    def random_share(self):
        actor, rng = self.job.algorithm.policy(self.first), np.random.default_rng(0)
        inputs = self.job.scalers.observation(logs().observations)
        return (self.job.algorithm.explore(actor, inputs, 4, rng) != actor.act(inputs)).mean()


HIGHER, LOWER = "higher", "lower"  # than with the default
# For each setting, a measurement and what it is with the value in OTHER_VALUES. Adam's first step
# moves a weight by the learning rate.
EFFECTS = {
    "actor_lr": (lambda p: p.move("networks/actor"), 0.1),
    "critic_lr": (lambda p: p.move("networks/critics"), 0.1),
    "value_lr": (lambda p: p.move("networks/value"), 0.1),
    "alpha_lr": (lambda p: p.move("networks/temperature"), 0.5),
    "discriminator_lr": (lambda p: p.move("networks/reward"), 0.1),
    "actor_schedule": (lambda p: p.move("networks/actor", 4), HIGHER),
    "grad_clip": (lambda p: p.move("networks/critics"), LOWER),
    "tau": (lambda p: p.move("targets/critics") / p.move("networks/critics"), 0.5),
    "target_period": (lambda p: p.moves("targets/critics"), [False, True, False, True]),
    "policy_delay": (lambda p: p.moves("networks/actor"), [True, False, False, True]),
    "critic_warmup": (lambda p: p.moves("networks/actor"), [False, False, True, True]),
    "discriminator_delay": (lambda p: p.moves("networks/reward"), [True] * 4),
    "hidden": (lambda p: p.widths("actor"), [5, 2]),
    "actor_hidden": (lambda p: p.widths("actor"), [3, 4]),
    "reward_hidden": (lambda p: p.widths("reward"), [3, 1]),
    "shaping_hidden": (lambda p: p.widths("shaping"), [3, 1]),
    "primitives": (lambda p: p.widths("actor"), [8, 2 * 4, 8, 2]),
    "reward_inputs": (lambda p: p.fan_in("reward"), 2 + 1 + 2),  # 1 marks the absorbing state
    "shaping": (lambda p: list(p.first.networks).count("shaping"), 0),
    "atoms": (lambda p: p.widths("critics"), [8, 9, 8, 9]),
    "twin_q": (lambda p: len(p.first.networks["critics"]), 1),
    "members": (lambda p: p.first.networks["critics"].members, 3),
    "bins": (lambda p: p.job.spec.heads.sizes, (4, 4)),
    "batch_size": (lambda p: len(p.batch().rewards), 9),
    "discount": (lambda p: p.batch().discounts.max(), 0.5),
    "n_step": (lambda p: p.batch().discounts.min(), 0.99**3),
    "reward_scale": (lambda p: p.job.dataset.rewards.std(), 3),
    "reward_offset": (lambda p: p.job.dataset.rewards.mean(), -2),
    # The returns' range becomes the length of an episode.
    "reward_normalization": (lambda p: np.ptp(p.job.dataset.rewards.reshape(30, 10).sum(1)), 10),
    "normalize_observations": (lambda p: p.batch().observations[:, 0].mean(), 1000),
    "observation_epsilon": (lambda p: p.batch().observations.std(), LOWER),
    "best_fraction": (lambda p: p.job.dataset.size, 150),
    "num_demos": (lambda p: p.job.dataset.size, 30),
    "subsample": (lambda p: p.job.dataset.size, LOWER),
    "prioritized_replay": (lambda p: p.batch(1).weights.mean(), LOWER),
    "priority_alpha": (lambda p: np.log(p.priorities()).std(), HIGHER),
    "priority_beta": (lambda p: p.batch(1).weights.mean(), LOWER),
    "priority_epsilon": (lambda p: p.priorities().min(), HIGHER),
    "initial_alpha": (lambda p: p.metric("alpha_value"), 0.01),
    "alpha": (lambda p: p.metric("alpha_value"), 0.01),
    "target_entropy": (lambda p: p.at(1)[1].networks["temperature"].alpha, HIGHER),
    "min_q_weight": (lambda p: p.metric("cql_loss") / p.metric("cql_gap"), 0.1),
    "num_actions": (lambda p: p.metric("cql_gap"), LOWER),  # a log-sum-exp of fewer terms
    "lagrangian_thresh": (lambda p: p.at(1)[1].networks["log_multiplier"], LOWER),
    "actor_beta": (lambda p: p.metric("actor_loss"), HIGHER),
    "epsilon": (lambda p: p.random_share(), HIGHER),
    "epsilon_steps": (lambda p: p.random_share(), HIGHER),
}
CASES = [*OWNERS.items(), *REPEATS]
KNOWN = [case for case in CASES if case[0] in EFFECTS and case != ("min_q_weight", "decqn")]


def without_and_with(field, name):
    base = {"hidden": (8,), "batch_size": 128} | NEEDS.get(field, {})
    base |= {} if algorithm_class(name).continuous else {"bins": 3}
    base |= {"members": 2} if name == "revalued" else {}
    # Folding the statistics into a first layer would move it too.
    base |= (
        {"running_normalization": False, "policy_delay": 1}
        if name == "sac" and field in EFFECTS
        else {}
    )
    value = OTHER_VALUES[field]
    if value == getattr(algorithm_class(name)(), field):
        value = not value
    before, after = (algorithm_class(name)(**base | change) for change in ({}, {field: value}))
    online = before.learns_from != "logs" or field == "penalty_fade"
    return (before, online), (after, online)


@pytest.mark.parametrize(("field", "name"), KNOWN)
def test_a_setting_has_its_known_effect(field, name):
    measure, expected = EFFECTS[field]
    before, after = (
        np.asarray(measure(Probe(*case))).tolist() for case in without_and_with(field, name)
    )
    if expected in (HIGHER, LOWER):
        assert after > before if expected == HIGHER else after < before
    else:
        assert after == pytest.approx(expected, rel=2e-3)
        assert before != pytest.approx(after, rel=0.01)


@pytest.mark.parametrize("name", [name for field, name in CASES if field == "layer_norm"])
def test_layer_norm_gives_the_critics_gains_that_are_trained(name):
    for algorithm, online in without_and_with("layer_norm", name):
        networks = advanced(algorithm, online, 1)[1].networks
        gains = [x for path, x in to_arrays(networks["critics"]).items() if path.endswith("gain")]
        assert bool(gains) == algorithm.layer_norm
        assert all((gain != 1).any() for gain in gains)


@pytest.mark.parametrize("name", [name for field, name in CASES if field == "deterministic"])
def test_a_deterministic_actor_has_no_spread(name):
    for algorithm, online in without_and_with("deterministic", name):
        actor = Probe(algorithm, online).first.networks["actor"]
        assert (actor.log_std is None) == algorithm.deterministic


@pytest.mark.parametrize(("field", "name"), [case for case in CASES if case not in KNOWN])
def test_any_other_setting_changes_what_is_learned(field, name):
    """These have closed forms elsewhere. This shows that a whole update passes them on."""
    cases = without_and_with(field, name)
    pairs = ([learned(*case, updates) for case in cases] for updates in (1, 2, 3, 4))
    assert not all(np.array_equal(*pair) for pair in pairs)


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        (IQL, {"expectile": 1}, "`expectile` must be a number above 0 and below 1, not 1"),
        (IQL, {"discount": 1.5}, "`discount`"),
        (IQL, {"actor_lr": float("nan")}, "`actor_lr`"),
        (IQL, {"batch_size": 2.5}, "whole number"),
        (IQL, {"batch_size": True}, "whole number"),
        (IQL, {"hidden": (64, 0)}, "`hidden`"),
        (IQL, {"hidden": ()}, "at least one value"),
        (IQL, {"layer_norm": "maybe"}, "true or false"),
        (IQL, {"reward_normalization": "hopper"}, "one of std, return-range, none"),
        (BC, {"best_fraction": 0}, "`best_fraction`"),
        (
            BC,
            {"normalize_observations": False, "observation_epsilon": 1},
            "`normalize_observations`",
        ),
        (ReBRAC, {"priority_beta": 1}, "`priority_beta` does nothing without `prioritized_replay`"),
        (CQL, {"lagrangian_thresh": 1}, "without `lagrangian`"),
        (CQL, {"penalty_gradient": "exact", "penalty_draws": 4}, "`penalty_gradient` sampled"),
        (CQL, {"min_q_weight": 0, "lagrangian": True}, "`min_q_weight` above 0"),
        (CQL, {"cal_ql": True, "discount": 1}, "`discount` below 1"),
        (AIRL, {"absorbing": False, "label_smoothing": 0.1}, "without `absorbing`"),
        (AIRL, {"center_log_density": False}, "`log_density_bound` above 0"),
        (AIRL, {"gradient_penalty": 0, "penalty_on": "logit"}, "`gradient_penalty` above 0"),
        (SAC, {"alpha": 0.2, "target_entropy": -1}, "`alpha` fixes the temperature"),
        (SAC, {"alpha": 0.2, "initial_alpha": 0.5}, "`alpha` fixes the temperature"),
        (SAC, {"replay_half_life": 0.1, "prioritized_replay": True}, "two ways to sample"),
        (SAC, {"atoms": 7}, "8 or more"),
        (SAC, {"running_normalization": True, "normalize_observations": False}, "Leave it out"),
        (DecQN, {"tau": 0.1, "target_period": 5}, "Give one of them"),
        (DecQN, {"tau": 100}, "`tau`"),
        (DecQN, {"bins": 1}, "`bins`"),
        (REValueD, {"members": 1, "target": "redq"}, "`members` 2"),
    ],
)
def test_bad_settings_are_refused(algorithm, settings, message):
    with pytest.raises(InputError, match=message):
        algorithm(**settings)


def test_settings_take_text_and_numpy_values():
    converted = IQL(actor_lr="3e-4", batch_size="1e3", hidden=np.array([8, 4]), layer_norm="True")
    assert converted == IQL(actor_lr=0.0003, batch_size=1000, hidden=(8, 4), layer_norm=True)
