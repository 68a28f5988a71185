"""What a cell's text may spell, other than a number or a label."""

import re

# What programs and spreadsheets write where they have no value, and no one would use as a label.
NO_LABEL = {"", "nan", "-nan", "nat", "<na>", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"}
NO_LABEL |= {"#name?", "#null!", "#nv", "#wert!"}
# What historians write during an outage, in a column of any type.
OUTAGES = {"no data", "nodata", "no value", "no result", "no sample", "no good data", "data loss"}
OUTAGES |= {"bad input", "bad data", "bad value", "bad quality", "bad total", "invalid data"}
OUTAGES |= {"i/o timeout", "comm fail", "comm failure", "comm error", "comm loss", "comms fail"}
OUTAGES |= {"unavailable", "not available", "not connect", "calc failed", "scan off", "intf shut"}
OUTAGES |= {"pt created", "arc off-line", "tag not found", "???", "????", "???.?"}
OUTAGES |= {"[-11059] no good data for calculation", "keine daten", "kein wert"}
OUTAGES |= {"configure", "over range", "under range", "unit down", "out of serv", "inp outrange"}
OUTAGE_CODES = "bad_", "uncertain_"  # how OPC UA's begin
# These may also be a plant's states, but are never a choice of its controller's.
DOUBTFUL = {"bad", "unknown", "offline", "invalid", "missing", "null", "n/a", "?"}
FAULTS = {"error", "fault", "failed"}
# For columns of numbers. A blank only says that nothing was written.
BLANKS = NO_LABEL | {"-", "--", "na", "n/a", "null", "none"}
MISSING = BLANKS | OUTAGES | {"bad", "unknown", "missing", "?", "shutdown"}

BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# A flag has no labels, so it can take more words.
FLAGS = BOOLEANS | dict.fromkeys(("t", "y", "x", "on", "wahr", "ja", "vrai", "oui"), 1.0)
FLAGS |= dict.fromkeys(("f", "n", "off", "falsch", "nein", "faux", "non"), 0.0)

# Some number, date, time or list, in whatever convention.
_NUMERIC = re.compile(
    r"[-+−(\[]* ?[.,]?\d[-+\d.,:/'eEtTzZ\s()\[\]]*(?:[ap]m|utc)?"
    r"|\d{1,2}[- ][a-z]{3,9}[- ]\d.*|[a-z]{3,9}\.? \d{1,2},? \d{4}.*",
    re.IGNORECASE,
)


def is_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell.strip()))


def is_word(cell: str) -> bool:
    """Whether the cell is text that stands for no value."""
    text = cell.strip().lower()
    return not (text in MISSING or text in BOOLEANS or is_numeric(text))
