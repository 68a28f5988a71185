"""The geometry of charts."""

import pytest

from offbeat.reports.charts import BOTTOM, TOP, Chart, Series

CHART = Chart("", [Series([0, 50_000], [-3, 7])], levels={"logs": 17})


def test_ticks_are_round_and_short():
    assert [text for _, text in CHART.x.ticks] == ["0", "10k", "20k", "30k", "40k", "50k"]


def test_a_chart_puts_values_where_its_ticks_say():
    ticks = {text: pixel for pixel, text in CHART.y.ticks}
    assert CHART.y(5) == ticks["5"] > ticks["15"] > CHART.y(17) > 0
    assert CHART.line(CHART.series[0]).split()[1] == f"{CHART.x.ticks[-1][0]:g},{CHART.y(7):g}"


@pytest.mark.parametrize("value", [0, 1e12, 1e-30])
def test_a_flat_line_lies_in_the_middle_between_distinct_ticks(value):
    axis = Chart("", [Series([1], [value])]).y
    pixels, texts = zip(*axis.ticks, strict=True)
    assert min(pixels) < axis(value) == (TOP + BOTTOM) / 2 < max(pixels)
    assert len(set(texts)) == len(texts)
