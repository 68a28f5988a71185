import pytest

from offbeat import InputError
from offbeat.base.yaml_file import read_yaml


@pytest.mark.parametrize("end", ["", "\n", "\r\n", "\r"])
@pytest.mark.parametrize("value", ["x", "é", "Temp °C"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_every_encoding_gives_the_same_values(tmp_path, encoding, value, end):
    (tmp_path / "a").write_bytes(f"out: {value}{end}".encode(encoding))
    assert read_yaml(tmp_path / "a") == {"out": value}


def test_a_tagged_tuple_is_a_list(tmp_path):
    (tmp_path / "a").write_text("hidden: !!python/tuple [64, 010]")
    assert read_yaml(tmp_path / "a") == {"hidden": [64, 10]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "holds no settings"),
        (bytes(range(256)), "it is not text"),
        ("a: 1\n".encode("utf-16")[:-1], "it is not text"),
        (b"a: 1\na: 2\n", "at line 2: a is set twice"),
    ],
)
def test_what_is_no_config_is_refused(tmp_path, content, words):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=words):
        read_yaml(tmp_path / "a")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "aliases",
        ),
        (
            "a0: &a0 {x: 1}\n"
            + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}\n" for n in range(12)),
            "aliases",
        ),
        ("a: &a [*a]", "nested over the limit"),
        ("a: " + "[" * 5000 + "]" * 5000, "nested over the limit"),
    ],
    ids=["aliases", "merges", "endless", "deep"],
)
def test_yaml_that_expands_without_bound_is_refused(tmp_path, text, words):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=words):
        read_yaml(tmp_path / "a.yaml")
