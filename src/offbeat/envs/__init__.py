"""Gymnasium environments: making and driving them. Importing this registers offbeat's own."""

import gymnasium as gym

for _name, _class, _steps, _kwargs in (
    ("ShiftedPendulum", "pendulum:ShiftedPendulum", 200, {}),
    ("PointMaze", "maze:PointMaze", 50, {"gap": "right"}),
    ("ShiftedMaze", "maze:PointMaze", 50, {"gap": "left"}),
    ("CustomAnt", "ant:CustomAnt", 1000, {"disabled": False}),
    ("DisabledAnt", "ant:CustomAnt", 1000, {"disabled": True}),
    ("Heater", "heater:Heater", 200, {}),
    ("PointGoal", "point:PointGoal", 20, {}),
    ("SparsePointGoal", "point:PointGoal", 20, {"sparse": True}),
    ("HalfCheetahVel", "cheetah:HalfCheetahVel", 200, {}),
    ("HalfCheetahDir", "cheetah:HalfCheetahDir", 200, {}),
):
    gym.register(
        f"offbeat/{_name}-v0", f"offbeat.envs.{_class}", max_episode_steps=_steps, kwargs=_kwargs
    )
