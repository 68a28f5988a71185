"""Recording a rollout as a GIF."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.extras import need
from offbeat.base.files import replacing
from offbeat.envs.make import EnvSource, opened, with_kwargs

_MAX_FRAMES, _MAX_SIDE = 500, 400
_MIN_FRAME_MS = 20  # browsers slow down any shorter one


def with_rendering(source: EnvSource) -> EnvSource:
    """The environment in the mode that draws frames, or an error if it has none."""
    need("PIL", "video", "--video", "pillow")
    with opened(source) as env:
        if env.render_mode == "rgb_array":
            return source
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise InputError("the environment cannot draw itself. Leave --video out.")
    if callable(source):
        raise InputError('for a video, have env make its environment with render_mode="rgb_array".')
    return with_kwargs(source, {"render_mode": "rgb_array"})


class VideoRecorder(gym.Wrapper):
    """Records the first `episodes`. Of a long video it keeps every second frame, or fewer."""

    def __init__(self, env: gym.Env, episodes: int) -> None:
        super().__init__(env)
        self._left, self._steps, self._stride = episodes + 1, 0, 1
        self._frames: list[Any] = []
        self._failure: Exception | None = None

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(**arguments)
        self._left -= 1
        self._capture()
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self._capture()
        return result

    def save(self, path: Path) -> None:
        if self._failure:
            raise InputError(
                f"--video: the environment failed to draw itself ({self._failure}). Install "
                "offbeat's video extra; for MuJoCo without a screen, set MUJOCO_GL=egl or osmesa."
            )
        duration = 1000 * self._stride / (self.env.metadata.get("render_fps") or 30)
        with replacing(path) as temporary:
            self._frames[0].save(
                temporary,
                format="GIF",
                save_all=True,
                append_images=self._frames[1:],
                duration=max(_MIN_FRAME_MS, round(duration)),
                loop=0,
            )

    def _capture(self) -> None:
        from PIL import Image

        if self._left > 0 and not self._failure and self._steps % self._stride == 0:
            try:
                frame = Image.fromarray(np.array(self.env.render(), np.uint8))
            except Exception as error:  # kept apart from the faults of the plant itself
                self._failure = error
                return
            frame.thumbnail((_MAX_SIDE, _MAX_SIDE))
            self._frames.append(frame)
            if len(self._frames) > _MAX_FRAMES:
                self._frames, self._stride = self._frames[::2], 2 * self._stride
        self._steps += 1
