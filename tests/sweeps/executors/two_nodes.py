"""Runs a Ray cluster with a node in each of the given folders, until its input closes.

It prints the address, and each node's processes.
"""

import json
import os
import sys
from pathlib import Path

from ray.cluster_utils import Cluster

cluster, processes = Cluster(), []
for number, folder in enumerate(map(Path, sys.argv[1:])):
    folder.mkdir()
    os.chdir(folder)
    # With this in its home, Ray does not ask the clouds' metadata servers where it is.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    os.environ |= {"HOME": str(folder), "TMPDIR": str(folder)}
    head = {"include_dashboard": False, "num_gpus": 1, "no_monitor": True}
    node = cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", **({} if number else head))
    processes.append([one.process.pid for kind in node.all_processes.values() for one in kind])
print(json.dumps([cluster.address, processes]), flush=True)
sys.stdin.read()
