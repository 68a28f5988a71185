"""Gymnasium environments: making and driving them. Importing this registers offbeat's own."""

import gymnasium as gym

for _name, _class, _steps, _kwargs in (
    ("ShiftedPendulum", "pendulum:ShiftedPendulum", 200, {}),
    ("PointMaze", "maze:PointMaze", 50, {"gap": "right"}),
    ("ShiftedMaze", "maze:PointMaze", 50, {"gap": "left"}),
    ("CustomAnt", "ant:CustomAnt", 1000, {"disabled": False}),
    ("DisabledAnt", "ant:CustomAnt", 1000, {"disabled": True}),
):
    gym.register(
        f"offbeat/{_name}-v0", f"offbeat.envs.{_class}", max_episode_steps=_steps, kwargs=_kwargs
    )
