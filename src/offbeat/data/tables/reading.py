"""From tables in any layout to one table with a row for each step."""

from collections.abc import Sequence

import numpy as np

from offbeat.data.formats.detect import Input
from offbeat.data.options import DataOptions
from offbeat.data.tables.joining import join, sort_tags
from offbeat.data.tables.long import read_long
from offbeat.data.tables.missing import refuse_missing, refuse_sentinels
from offbeat.data.tables.ordering import number_series
from offbeat.data.tables.resampling import resample
from offbeat.data.tables.roles import FindRoles, find_roles
from offbeat.data.tables.table import IDS, TIMES, Table
from offbeat.data.tables.tag_files import read_tag_files
from offbeat.data.tables.tags import Tags, in_seconds, split_into_tags
from offbeat.data.tables.times import Times
from offbeat.data.tables.wide import read_wide
from offbeat.data.tables.zones import check_zone


def read_table(
    tables: Sequence[Input], options: DataOptions, progress: bool, roles: FindRoles = find_roles
) -> Table:
    """Sentinels are refused, and in a joined table so are missing values that no flag allows."""
    if options.time_zone:
        check_zone(options.time_zone)
    if options.long or options.file_per_tag:
        tags = (read_long if options.long else read_tag_files)(tables, options, progress, roles)
    else:
        table = read_wide(tables, options, progress, roles)
        own_clocks = [key for key in table.values if key.startswith(TIMES) and key != TIMES]
        if not (options.period or own_clocks):
            if options.check_sentinels:
                refuse_sentinels(table)
            return table
        tags = _as_tags(table, own_clocks, options)
    if options.check_sentinels:
        refuse_sentinels(*tags.values())
    for tag in tags.values() if options.missing == "error" else ():
        refuse_missing(tag)
    sort_tags(tags, options)
    return resample(tags, options) if options.period else join(tags)


def _as_tags(table: Table, own_clocks: list[str], options: DataOptions) -> Tags:
    clock = table.clock or "numbers"
    for key in *own_clocks, TIMES:
        notes = table.notes if key == TIMES else []
        times = in_seconds(Times(table.values[key], clock, np.zeros(0, bool)), notes)
        table.values[key], table.clock = times.values, times.clock
    if not own_clocks:
        return split_into_tags(table, number_series(table, options).astype(float), options)
    table.notes.append("Some columns have a clock of their own, and are joined by its times.")
    return split_into_tags(table, table.values.get(IDS), options)
