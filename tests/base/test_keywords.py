"""Keyword arguments as people type them."""

import numpy as np
import pytest

from offbeat import InputError
from offbeat.base.keywords import parse_keywords


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            ["g=15", "on=True", "off=false", "x=none"],
            {"g": 15, "on": True, "off": False, "x": None},
        ),
        (["a=1e-3", "b=-.5", "c=010", "d=(1, 2)"], {"a": 0.001, "b": -0.5, "c": 10, "d": [1, 2]}),
        (["map=4x4", "path=a=b.xml", 'text="7"'], {"map": "4x4", "path": "a=b.xml", "text": "7"}),
        (["range=(0.7,inf)"], {"range": [0.7, np.inf]}),
        (["none"], {}),
        (["x=__import__('os')"], {"x": "__import__('os')"}),
        (['{"g": 15, "sizes": [1]}'], {"g": 15, "sizes": [1]}),
        ({"rate": "1e-3", "n": np.int64(2)}, {"rate": 0.001, "n": 2}),
    ],
)
def test_keywords_as_people_type_them(given, expected):
    found = parse_keywords(given, "--env-kwargs")
    assert found == expected
    assert list(map(type, found.values())) == list(map(type, expected.values()))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["g"], "KEY=VALUE"),
        (['{"g": 15'], "KEY=VALUE"),
        (["g=1", "g=2"], "g twice"),
        (["g=(1,"], "not a list"),
        (["g=1,m=2"], "several settings"),
        ({"g": object()}, "function that makes the environment"),
    ],
)
def test_bad_keywords_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        parse_keywords(given, "--env-kwargs")
