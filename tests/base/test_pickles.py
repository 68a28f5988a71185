import pickle

import numpy as np
import pytest

from offbeat import InputError
from offbeat.base.pickles import unpickle_array


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "i2", "u1", "?"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_pickled_arrays_come_back_equal(protocol, dtype, order):
    array = np.arange(6).reshape(2, 3).astype(dtype, order=order)
    np.testing.assert_array_equal(unpickle_array(pickle.dumps(array, protocol)), array, strict=True)


def test_a_pickle_that_would_call_a_function_is_refused_unrun(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    with pytest.raises(InputError, match=r"names \w+\.open"):
        unpickle_array(pickle.dumps(MakesAFile()))
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps(np.array([None])),
        pickle.dumps(np.zeros(2, [("a", "f4")])),
        pickle.dumps([np.zeros(2)]),
        pickle.dumps(np.zeros(9))[:-9],
        b"\x80\x05\x96" + (2**40).to_bytes(8, "little") + b".",  # claims a terabyte
        b"Nr\xff\xff\xff\x7f.",  # claims a huge memo
    ],
)
def test_nothing_but_an_array_of_numbers_comes_out(data):
    with pytest.raises(InputError):
        unpickle_array(data)
