"""Which algorithms to try when the chosen one cannot learn from a problem."""

from offbeat.learner.algorithm import Algorithm

EXAMPLE = "IQL"
FOR_DATA_WITHOUT_REWARDS = "bc or airl"
FOR_DATA_WITHOUT_TRANSITIONS = "bc"
FOR_HIDDEN_STATE = FOR_LIMITS = "dpc"
FOR_RATE_LIMITS = "sac, which takes a learned reward too"
FOR_MIXED_ACTIONS = "bc, iql or dpc on logs, or decqn or revalued with --bins N"


def for_continuous_actions(has_data: bool) -> str:
    return "iql" if has_data else "sac"


def for_discrete_actions(algorithm: Algorithm, has_data: bool) -> str:
    """A whole sentence, since for some there is no other algorithm."""
    if algorithm._regime == "imitation":
        return "Train bc, which learns discrete ones too."
    if has_data and algorithm.learns_from == "logs":
        return "Train iql or cql, which learn discrete ones too."
    if algorithm._regime:
        return "Wrap the environment so that it takes continuous ones."
    return "Train decqn or revalued."
