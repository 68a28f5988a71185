"""`offbeat demo`: the main job, on logs made on the spot."""

import itertools
from pathlib import Path

from offbeat.base.files import as_path
from offbeat.cli.flags import Parser
from offbeat.cli.output import say
from offbeat.cli.summary import print_summary
from offbeat.data.dataset import Dataset
from offbeat.envs.demo_logs import ENV, pendulum_logs
from offbeat.runs.folder import check_free

EPISODES = 100
STEPS = 20_000


def make_parser() -> Parser:
    parser = Parser("demo", "Log a mediocre Pendulum controller, and learn a better one offline.")
    parser.add_argument("--out", metavar="RUN", help="The run's folder. Default: runs/demo.")
    parser.add_json()
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)
    out = as_path(values["out"], "--out") if "out" in values else _unused_folder()
    check_free(out, overwrite=False)

    from offbeat.algorithms.iql import IQL
    from offbeat.training.api import train

    say("demo", f"logging {EPISODES} episodes of a distracted controller on {ENV}")
    data = Dataset.from_arrays(**pendulum_logs(EPISODES), env=ENV)
    say("demo", "learning from the logs alone; the simulator only scores the result")
    run = train(IQL(), data=data, env=ENV, steps=STEPS, eval_episodes=50, out=out)
    print_summary(run, values["json"])


def _unused_folder() -> Path:
    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())
