"""`tune`: train candidates on most of the logs, and rank them by off-policy evaluation."""

import dataclasses
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from offbeat.algorithms.registry import algorithm_class
from offbeat.base.errors import InputError, count
from offbeat.base.files import PathLike, as_path
from offbeat.base.formatting import spelled
from offbeat.base.settings import Settings, flag, setting
from offbeat.data.checks import find_warnings
from offbeat.data.dataset import Dataset, episodes_of
from offbeat.data.episodes import Episodes
from offbeat.data.formats import stored
from offbeat.data.load import load
from offbeat.data.options import DataOptions
from offbeat.data.subsets import select_episodes, split_episodes
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.hidden_state import hidden_state_of
from offbeat.dynamics.settings import ModelSettings
from offbeat.dynamics.structure import can_diagnose
from offbeat.evaluation.ope.fqe import check_has_rewards
from offbeat.evaluation.ope.results import FEWEST_EPISODES, USUAL_DISCOUNT, EstimateSettings
from offbeat.policy.io import POLICY_FILE
from offbeat.runs import folder
from offbeat.runs.config import RunSettings
from offbeat.spaces.kinds import Discrete, Mixed
from offbeat.sweeps.executors.base import ExecutorSettings
from offbeat.sweeps.ope import HeldOutEvaluation
from offbeat.sweeps.recommendation import Recommendation, recommend
from offbeat.sweeps.runner import check_out_folder, read_manifest, run_trials
from offbeat.sweeps.trials import Trial
from offbeat.training.configs import config_fields, config_from_dict

logger = logging.getLogger(__name__)

LOGS_FILE, TRAINING_FILE = "logs.safetensors", "training.safetensors"
_HELD_OUT_SHARE = 0.2
_SHORTEST_STRETCH = 10
_MAX_DISCOUNT = 0.997  # an estimate takes longer the farther it looks

# The likeliest winners come first, for a search that is cut short. Each has its share of --steps.
Candidate = tuple[str, dict[str, Any], float]
CONTINUOUS_CANDIDATES: Sequence[Candidate] = (
    ("iql", {}, 1),
    ("rebrac", {}, 1),
    ("bc", {}, 0.5),
    ("cql", {}, 0.5),
    ("iql", {"expectile": 0.9, "beta": 10}, 1),
    ("rebrac", {"actor_beta": 1}, 1),
    ("bc", {"best_fraction": 0.2}, 0.5),
    ("iql", {"n_step": 5}, 1),
    ("cql", {"min_q_weight": 1}, 0.5),
    ("dpc", {}, 0.02),
    ("iql", {"history": 5}, 1),
    ("rebrac", {"history": 5}, 1),
)
DISCRETE_CANDIDATES: Sequence[Candidate] = (
    ("iql", {}, 1),
    ("cql", {}, 1),
    ("bc", {}, 0.5),
    ("cql", {"min_q_weight": 1, "layer_norm": True}, 1),
    ("iql", {"expectile": 0.9, "beta": 10}, 1),
    ("bc", {"best_fraction": 0.2}, 0.5),
    ("iql", {"n_step": 5}, 1),
    ("cql", {"min_q_weight": 0.1, "layer_norm": True}, 1),
    ("iql", {"history": 5}, 1),
    ("cql", {"history": 5}, 1),
)


@dataclass(frozen=True, kw_only=True)
class TuneSettings(Settings):
    steps: int = setting(
        50_000,
        "Gradient updates for each candidate. BC and the slowest take half, and DPC a fiftieth.",
        at_least=2,
        below=2**31,
    )
    estimate_steps: int | None = setting(
        None,
        "Updates for fitted Q evaluation (FQE). With this flag, FQE estimates the values even "
        "where the plant model is reliable.",
        at_least=10,
        below=2**31,
    )
    discount: float | None = setting(
        None,
        "The discount factor. By default, training uses 0.99, and the off-policy evaluation of "
        "long episodes uses up to 0.997.",
        at_least=0,
        below=1,
    )
    stretch: int | None = setting(
        None,
        "Cut the logs into episodes of this many steps. By default they are cut only if they have "
        f"fewer than {2 * FEWEST_EPISODES} episodes.",
        at_least=1,
    )
    hidden: tuple[int, ...] | None = setting(
        None,
        "Hidden layer widths for every candidate but DPC. By default they follow the inputs.",
        at_least=1,
        at_most=65_536,
    )
    batch_size: int = EstimateSettings.default("batch_size", 256)
    exogenous: tuple[str, ...] | None = ModelSettings.default("exogenous", None)
    seed: int = setting(0, "Seeds the held-out split and each trial.", at_least=0, below=2**32)

    def __post_init__(self) -> None:
        object.__setattr__(self, "exogenous", ModelSettings(exogenous=self.exogenous).exogenous)
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class Budget(Settings):
    """What may change when a search is resumed."""

    minutes: float | None = setting(
        None, "Stop after this long, once one candidate is evaluated. By default all run.", above=0
    )
    device: Literal["auto", "cpu", "gpu"] = RunSettings.default("device", "auto")


def tune(
    data: Any,
    *,
    out: PathLike,
    minutes: float | None = None,
    steps: int = TuneSettings.steps,
    estimate_steps: int | None = None,
    discount: float | None = None,
    stretch: int | None = None,
    hidden: Sequence[int] | None = None,
    batch_size: int = 256,
    exogenous: str | Sequence[str] | None = None,
    seed: int = 0,
    device: str = "auto",
    ray: str | None = None,
    workers: int | None = None,
    cpus_per_run: int = 1,
    gpus_per_run: float | None = None,
    progress: bool = True,
) -> Recommendation:
    """Try DPC, IQL, CQL, ReBRAC and BC on logs alone, and leave the best in the folder `out`.

    Call it again to resume. `data` is a dataset, or anything that `load_dataset` reads without
    options. The other arguments are the flags of `offbeat tune`.
    """
    values = dict(locals())
    is_read = isinstance(data, Dataset)
    logs = episodes_of(data) if is_read else load(data, DataOptions(), None, progress)
    return search(logs, as_path(out, "--out"), values, progress)


def resume_search(out: Path, device: str | None) -> Recommendation:
    manifest = read_manifest(out, device)
    values = manifest["tune"] | manifest["crew"] | ({"device": device} if device else {})
    return search(_copied_logs(out, manifest), out, values, True, manifest["source"])


def search(
    data: Episodes,
    out: Path,
    values: Mapping[str, Any],
    progress: bool,
    source: Mapping[str, Any] | None = None,
) -> Recommendation:
    """`source` says how the logs were read, where they are now only the folder's own copy."""
    started = time.monotonic()
    settings, budget = TuneSettings.pick(values), Budget.pick(values)
    request: dict[str, Any] = {"crew": ExecutorSettings.pick(values).to_dict()}
    check_has_rewards(data)
    source = source or _provenance(data)
    whole, (data, held_out) = data, _split(data, settings)
    # The runs check only their copy, in which the cuts hide what is wrong with the episodes' ends.
    for warning in find_warnings(whole) if data is not whole else ():
        if warning not in find_warnings(data):
            logger.warning(warning)
    if settings.exogenous:
        Diagnosis.of(data, settings.exogenous)  # a misspelt name is refused before any writing
    _copy_logs(data, held_out, settings, out)
    discount, logs = ope_discount(data, settings), (out / LOGS_FILE).absolute()
    options = EstimateSettings(
        discount=discount, steps=settings.estimate_steps, exogenous=settings.exogenous
    )
    ope = HeldOutEvaluation(logs, tuple(held_out.tolist()), options, settings.seed, budget.device)
    shared = settings.to_dict() | {
        "data": str((out / TRAINING_FILE).absolute()),
        "discount": USUAL_DISCOUNT if settings.discount is None else settings.discount,
        "history": data.history,
        "device": budget.device,
    }
    trials = [_trial(candidate, shared, ope) for candidate in _candidates(data)]
    request |= {"tune": settings.to_dict(), "source": source, "history": data.history}
    deadline = budget.minutes and started + 60 * budget.minutes
    with run_trials(trials, out, request, progress, deadline=deadline) as (results, interruption):
        if interruption:
            raise interruption
        return recommend(results, out, source, data.num_episodes)


def _candidates(data: Episodes) -> list[Candidate]:
    """With hidden state, dpc and the candidates with a history are the likeliest winners."""
    discrete, mixed = (isinstance(data.action_space, kind) for kind in (Discrete, Mixed))
    candidates = [
        (name, own, share)
        for name, own, share in (DISCRETE_CANDIDATES if discrete else CONTINUOUS_CANDIDATES)
        if not (data.history and "history" in own) and (name != "dpc" or can_diagnose(data))
        if not mixed or algorithm_class(name).mixed
    ]
    if hidden_state_of(data, data.history):
        candidates.sort(key=lambda one: one[0] != "dpc" and "history" not in one[1])
    return candidates


def ope_discount(data: Episodes, settings: TuneSettings) -> float:
    """One that looks a third of the longest episode ahead, or a late failure would cost nothing."""
    if settings.discount is not None:
        return settings.discount
    discount = round(1 - 3 / int(data.episode_lengths.max()), 4)
    return min(max(discount, USUAL_DISCOUNT), _MAX_DISCOUNT)


def _provenance(data: Episodes) -> dict[str, Any]:
    """For the policy's provenance, so that `evaluate` and `act` can read the same files."""
    recipe = data.recipe
    options = recipe.options if recipe else DataOptions()
    return {
        "files": [Path(path).name for path in (recipe.paths if recipe else ())],
        "options": options.changes(),
        "return_mean": float(data.episode_returns.mean()),  # of whole episodes, not stretches
    }


def _split(data: Episodes, settings: TuneSettings) -> tuple[Episodes, np.ndarray]:
    """The logs, cut into stretches if need be, and the episodes to hold out."""
    stretch = settings.stretch
    if not stretch and data.num_episodes < 2 * FEWEST_EPISODES:
        stretch = max(data.num_steps // (5 * FEWEST_EPISODES), _SHORTEST_STRETCH)
    data = split_episodes(data, stretch) if stretch else data
    if data.num_episodes < FEWEST_EPISODES:
        raise InputError(
            f"the logs make only {count(data.num_episodes, 'episode')} of about {stretch:,} steps, "
            f"and judging needs {FEWEST_EPISODES}. Log more, or give a lower --stretch."
        )
    order = np.random.default_rng(settings.seed).permutation(data.num_episodes)
    return data, np.sort(order[: max(3, round(_HELD_OUT_SHARE * data.num_episodes))])


def _copy_logs(data: Episodes, held_out: np.ndarray, settings: TuneSettings, out: Path) -> None:
    """Copies, so that every candidate is an ordinary run and no later change to a file matters."""
    check_out_folder(out)
    manifest = read_manifest(out)
    if "tune" not in manifest:
        if manifest["runs"] or (out / POLICY_FILE).exists():
            raise InputError(f"--out {out} holds other runs or a policy. Give another folder.")
        with folder.locked(out):
            stored.write(data, out / LOGS_FILE)
            kept = np.setdiff1d(np.arange(data.num_episodes), held_out)
            stored.write(select_episodes(data, kept), out / TRAINING_FILE)
        return
    for name, value in settings.to_dict().items():
        if (then := manifest["tune"].get(name, value)) != value:
            raise InputError(
                f"the search in {out} began with {flag(name)} {spelled(then)}. Give the same, or "
                "another --out."
            )
    then = _copied_logs(out, manifest)
    if any(f(then) != f(data) for f in (stored.fingerprint, lambda d: (d.action_space, d.history))):
        raise InputError(
            f"the search in {out} began on other logs or --history. Give those, or another --out."
        )


def _copied_logs(out: Path, manifest: Mapping[str, Any]) -> Episodes:
    return dataclasses.replace(stored.read(out / LOGS_FILE), history=manifest["history"])


def _trial(candidate: Candidate, shared: Mapping[str, Any], ope: HeldOutEvaluation) -> Trial:
    name, own, share = candidate
    algorithm = algorithm_class(name)
    known = {*algorithm.fields(), "data", "history", "device", "seed"}
    if "exogenous" in config_fields(algorithm):  # its network and its batches are of another kind
        known = known - {"hidden", "batch_size"} | {"exogenous"}
    values = {key: value for key, value in shared.items() if key in known}
    config = config_from_dict(algorithm, values | own | {"steps": int(share * shared["steps"])})
    label = "-".join([name, *(f"{key}={spelled(value)}" for key, value in own.items())])
    return Trial(label, config, ope=ope)
