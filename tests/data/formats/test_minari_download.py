"""Fetching a Minari dataset by its id."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

from helpers import counting_logs, finish, flags, spawn

from offbeat import Dataset


class Hub(BaseHTTPRequestHandler):
    """As much of Hugging Face's interface as Minari uses, for one repository."""

    files, commit = {}, "a" * 40

    def do_GET(self):
        path = unquote(urlparse(self.path).path)
        name = path.partition("/resolve/")[2].partition("/")[2]
        entries = [
            {
                "type": "file",
                "path": n,
                "rfilename": n,
                "size": len(body),
                "oid": hashlib.sha1(body).hexdigest(),
            }
            for n, body in self.files.items()
        ]
        repository = {"id": "farama-minari/lab", "sha": self.commit, "siblings": entries}
        answer = (
            entries if "/tree/" in path else [repository] if path == "/api/datasets" else repository
        )
        body = self.files.get(name) if name else json.dumps(answer).encode()
        self.send_response(404 if body is None else 200)
        if body is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", self.commit)
        self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_a_minari_id_is_downloaded_once(tmp_path, cli, monkeypatch):
    Dataset.from_arrays(**counting_logs(terminals=flags(6, 2))).save(tmp_path / "tank-v0")
    metadata = json.loads((tmp_path / "tank-v0/data/metadata.json").read_text())
    Hub.files = {
        "namespace_metadata.json": json.dumps({"datasets": ["lab/tank-v0"]}).encode(),
        "tank-v0/data/metadata.json": json.dumps(metadata | {"dataset_id": "lab/tank-v0"}).encode(),
        "tank-v0/data/main_data.hdf5": (tmp_path / "tank-v0/data/main_data.hdf5").read_bytes(),
    }
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "home"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        hub |= {
            "HF_HOME": str(tmp_path / "cache"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        fetched, absent = (
            finish(spawn("inspect", name, "--json", **hub))
            for name in ("lab/tank-v0", "lab/pump-v0")
        )
        elsewhere = hub | {"MINARI_DATASETS_PATH": str(tmp_path / "other")}
        hosted = finish(spawn("inspect", "hf://farama-minari/lab/tank-v0", "--json", **elsewhere))
        server.shutdown()
    assert hosted.json["episodes"] == 2 and (tmp_path / "other/lab/tank-v0").is_dir()
    assert fetched.json["episodes"] == 2 and "Downloading" in fetched.err
    assert absent.status == 2 and "Downloading failed" in absent.err
    assert not [path for path in (tmp_path / "home").rglob("*") if "pump" in path.name]
    assert "Downloading" not in cli("inspect", "lab/tank-v0").err


def test_a_download_needs_the_minari_extra(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    cli("inspect", "lab/pump-v0").assert_refused("install offbeat's minari extra")
