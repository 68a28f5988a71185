"""D4RL's domains (Fu et al., 2020): their reference returns and today's simulators."""

import re

# A random policy's return, and an expert's.
_REFERENCE_SCORES = {
    "hopper": (-20.272305, 3234.3),
    "halfcheetah": (-280.178953, 12135.0),
    "walker2d": (1.629008, 4592.3),
    "ant": (-325.6, 3879.7),
    "antmaze": (0.0, 1.0),
}
_SIMULATORS = {name.lower(): f"{name}-v5" for name in ("Hopper", "HalfCheetah", "Walker2d", "Ant")}
_DOMAINS = (*_REFERENCE_SCORES, "maze2d", "pen", "door", "hammer", "relocate", "kitchen")
_VARIANTS = (
    "random|medium|expert|full|replay|open|umaze|large|ultra|play|diverse|dense|eval|human|cloned|"
    "binary|complete|partial|mixed"
)
# D4RL's datasets, and Gymnasium-Robotics' mazes that have its sparse reward.
_TASK = re.compile(
    rf"({'|'.join(_DOMAINS)})([-_]({_VARIANTS}))+|AntMaze_(UMaze|Open|Medium|Large)(_Diverse_GR?)?"
)


def domain_of(name: str) -> str:
    """'hopper' for both 'Hopper-v5' and 'hopper-medium-v2'. Other tasks keep their whole name."""
    task = re.sub(r"-v\d+$", "", name.rpartition(":")[2])
    return (re.split("[-_]", task)[0] if _TASK.fullmatch(task) else task).lower()


def is_dataset_name(name: str) -> bool:
    """Whether this names a D4RL dataset, such as hopper-medium-v2."""
    return domain_of(name) in _DOMAINS and bool(re.fullmatch(r"[a-z0-9]+(-[a-z]+)+-v\d", name))


def simulator_for(name: str) -> tuple[str | None, str]:
    """Today's environment for a D4RL dataset's name, if there is one, and a note that says so."""
    env_id = _SIMULATORS.get(domain_of(name))
    if env_id is None:
        return None, (
            f"{name} is a D4RL dataset whose simulator is not part of Gymnasium, so the policy "
            "will not be evaluated. Give --env to evaluate it."
        )
    return env_id, (
        f"{name} is a D4RL dataset; evaluating on {env_id}. D4RL used an older version of that "
        "simulator, so scores differ a little from published ones."
    )


def reference_scores(env_id: str | None) -> tuple[float, float] | None:
    return _REFERENCE_SCORES.get(domain_of(env_id)) if env_id else None
