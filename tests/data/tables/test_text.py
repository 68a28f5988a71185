"""Text in each encoding that is read without a flag, and in others with one."""

import codecs
import gzip
import json

import pytest
from helpers import warned

from offbeat import InputError, load_dataset

ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"


def as_csv(labels):
    return "obs,action\n" + "".join(f"{label},0.5\n" for label in labels)


def as_json_lines(labels):
    records = ({"obs": label, "action": 0.5} for label in labels)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.fixture
def load(tmp_path):
    def run(content, **options):
        (tmp_path / "log").write_bytes(content)
        return load_dataset(tmp_path / "log", **options)

    return run


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("write", [as_csv, as_json_lines])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_labels(load, encoding, write, pack):
    data = load(pack(write(["arrêt", "€ – Größe", "auto"]).encode(encoding)))
    assert data.labels == {"obs": ("arrêt", "auto", "€ – Größe")}
    assert warned(data, "read as Windows-1252") == (encoding == "cp1252")


@pytest.mark.parametrize("label", ["é", "Ü", "µ", "°", "ß", "x", "\x1b[x"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_file_of_one_short_row(load, encoding, label):
    data = load(f"action,obs\n1,{label}".encode(encoding))
    assert data.labels == {"obs": (label,)}
    assert warned(data, "Windows-1252") == (encoding == "cp1252" and not label.isascii())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_unicode_beyond_windows_1252(load, encoding):
    assert load(as_csv(["стоп", "温度"]).encode(encoding)).labels == {"obs": ("стоп", "温度")}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_at_the_end_of_a_long_file(load, encoding):
    data = load(as_csv(["auto"] * 150_000 + ["arrêt"]).encode(encoding))
    assert data.labels == {"obs": ("arrêt", "auto")}


def test_a_stray_byte_far_down_does_not_spell_a_label_in_two_ways(load):
    content = as_csv(["arrêt", *["auto"] * 150_000, "arrêt"]).encode() + b"# 20 \xb0C\n"
    data = load(content)
    assert len(data.labels["obs"]) == 2 and data.observations[0] == data.observations[-1]
    assert warned(data, "read as Windows-1252")


def test_a_byte_order_mark_before_windows_1252(load):
    data = load(codecs.BOM_UTF8 + as_csv(["arrêt"]).encode("cp1252"))
    assert data.labels == {"obs": ("arrêt",)}


def test_a_byte_that_windows_1252_lacks_is_replaced(load):
    assert load(as_csv(["grün"]).encode("cp850")).labels == {"obs": ("gr\ufffdn",)}


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1251", "стоп"), ("shift_jis", "温度"), ("cp1252", "arrêt")]
)
def test_a_given_encoding_is_used_without_a_warning(load, encoding, label):
    data = load(as_csv([label]).encode(encoding), encoding=encoding)
    assert data.labels == {"obs": (label,)} and not warned(data, "Windows-1252")


def test_a_given_encoding_must_fit(load):
    with pytest.raises(InputError, match="it is not utf-8 text"):
        load(as_csv(["arrêt"]).encode("cp1252"), encoding="utf-8")
