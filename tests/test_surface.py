"""What a program may have been written against is still there."""

from surface import promised, today


def test_nothing_public_is_lost_or_added_by_accident(tmp_path):
    now, then = today(tmp_path), promised()
    assert not then - now, "A release promised these. Put them back."
    assert not now - then, "These are new. If they are meant to stay: python tests/surface.py"
