"""What `inspect` says about logs as those of a control loop."""

from typing import Any

from offbeat.data.episodes import Episodes
from offbeat.data.subsets import sample_segments
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.hidden_state import hidden_state_of
from offbeat.dynamics.structure import can_diagnose

_MOST_STEPS = 250_000


def advise(data: Episodes) -> dict[str, Any]:
    """Plain values, fit for JSON. Those that the logs cannot tell are None."""
    keys = "controller_has_memory", "enough_excitation", "excitation_advice", "exogenous"
    if not can_diagnose(data):
        return dict.fromkeys(keys) | {"warnings": []}
    diagnosis, hidden = Diagnosis.of(sample_segments(data, _MOST_STEPS)), hidden_state_of(data)
    excitation, warnings = diagnosis.excitation, []
    if hidden:
        warnings.append(
            f"{hidden} Without that state, iql, cql, rebrac and bc can be misled. Train dpc, "
            "which is made for such logs."
        )
    # Logs that are merely short may be a sample, and need no warning.
    if excitation.shares and not excitation.explores:
        warnings.append(str(excitation.problem))
    memory = bool(hidden.actions) if hidden.tested else None
    found = memory, excitation.enough, excitation.problem, diagnosis.exogenous
    return dict(zip(keys, found, strict=True)) | {"warnings": warnings}
