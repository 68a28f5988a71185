"""`evaluate --video`."""

import gymnasium as gym
import pytest
from helpers import TESTS
from PIL import Image

import offbeat

FIXTURES = TESTS / "fixtures/format-1"


@pytest.mark.parametrize("kwargs", [(), ("--env-kwargs", "g=3")], ids=["plain", "with arguments"])
def test_a_video_shows_the_first_episode_and_changes_no_return(cli, tmp_path, kwargs):
    flags = "--env", "Pendulum-v1", *kwargs, "--episodes", 2, "--max-episode-steps", 12, "--json"
    recorded = cli("evaluate", FIXTURES / "iql", *flags, "--video", tmp_path / "a.gif").json
    assert recorded == cli("evaluate", FIXTURES / "iql", *flags).json
    with Image.open(tmp_path / "a.gif") as video:
        assert 10 <= video.n_frames <= 13 and video.size == (400, 400)


@pytest.mark.parametrize(
    ("name", "words"), [("b.gif", "cannot draw itself"), ("b.mp4", "ends in .gif")]
)
def test_refusals(cli, tmp_path, name, words):
    flags = "--env", "offbeat/PointMaze-v0", "--video", tmp_path / name
    cli("evaluate", FIXTURES / "online/sac", *flags).assert_refused(words)


def test_a_factory_must_set_the_render_mode_itself(tmp_path):
    with pytest.raises(offbeat.InputError, match="render_mode"):
        offbeat.evaluate(
            FIXTURES / "iql", env=lambda: gym.make("Pendulum-v1"), video=tmp_path / "c.gif"
        )
