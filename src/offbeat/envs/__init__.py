"""Gymnasium environments: making and driving them. Importing this registers offbeat's own."""

import gymnasium as gym

from offbeat.envs.make import MODEL_ID

for _name, _class, _steps, _kwargs in (
    ("ShiftedPendulum-v0", "pendulum:ShiftedPendulum", 200, {}),
    ("PointMaze-v0", "maze:PointMaze", 50, {"gap": "right"}),
    ("ShiftedMaze-v0", "maze:PointMaze", 50, {"gap": "left"}),
    ("CustomAnt-v0", "ant:CustomAnt", 1000, {"disabled": False}),
    ("DisabledAnt-v0", "ant:CustomAnt", 1000, {"disabled": True}),
    ("CustomAnt-v1", "ant:CustomAnt", 500, {"disabled": False, "friction": 1.5}),
    ("DisabledAnt-v1", "ant:CustomAnt", 500, {"disabled": True, "friction": 1.5}),
    ("Heater-v0", "heater:Heater", 200, {}),
    ("PointGoal-v0", "point:PointGoal", 20, {}),
    ("SparsePointGoal-v0", "point:PointGoal", 20, {"sparse": True}),
    ("HalfCheetahVel-v0", "cheetah:HalfCheetahVel", 200, {}),
    ("HalfCheetahDir-v0", "cheetah:HalfCheetahDir", 200, {}),
):
    gym.register(
        f"offbeat/{_name}", f"offbeat.envs.{_class}", max_episode_steps=_steps, kwargs=_kwargs
    )
gym.register(MODEL_ID, "offbeat.dynamics.env:ModelEnv")
