"""The two ants of Fu, Luo and Levine (2017), derived from Gymnasium's model."""

import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from gymnasium.envs.mujoco.ant_v5 import AntEnv
from gymnasium.utils import EzPickle

GEAR, DISABLED_GEAR = 30, 1
DISABLED_JOINTS = "hip_3", "ankle_3", "hip_4", "ankle_4"
LOWEST_TORSO = 0.2


class CustomAnt(AntEnv):
    """An ant with weaker motors that never terminates. `disabled` cripples its two back legs.

    `friction` is the coefficient of sliding friction. Other arguments go to Gymnasium's ant.
    """

    def __init__(self, disabled: bool = False, friction: float = 1.0, **kwargs: Any) -> None:
        usual: dict[str, Any] = {
            "ctrl_cost_weight": 0.01,
            "healthy_reward": 0.0,
            "terminate_when_unhealthy": False,
            "include_cfrc_ext_in_observation": False,
        }
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "ant.xml")
            path.write_bytes(_model(disabled, friction))
            super().__init__(str(path), **usual | kwargs)
        # A copy must be made from these arguments, since the file is gone.
        EzPickle.__init__(self, disabled, friction, **kwargs)

    def step(self, action: Any) -> Any:
        observation, reward, *rest = super().step(action)
        return observation, float(reward) - float(self.data.qpos[2] < LOWEST_TORSO), *rest


def _model(disabled: bool, friction: float) -> bytes:
    root = ElementTree.fromstring((files("gymnasium") / "envs/mujoco/assets/ant.xml").read_bytes())
    for geom in root.iterfind("default/geom"):
        geom.set("friction", " ".join([str(friction), *geom.attrib["friction"].split()[1:]]))
    weak = DISABLED_JOINTS if disabled else ()
    for motor in root.iterfind("actuator/motor"):
        motor.set("gear", str(DISABLED_GEAR if motor.get("joint") in weak else GEAR))
    for joint in weak:
        # The segment that hangs from this joint, and the place of the next one at its end.
        for part, size in ("geom", "fromto"), ("body", "pos"):
            for element in root.iterfind(f".//joint[@name='{joint}']/../{part}"):
                element.set(size, " ".join(str(float(x) / 2) for x in element.attrib[size].split()))
    return ElementTree.tostring(root)
