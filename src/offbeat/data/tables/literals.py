"""What a cell's text may spell, other than a number or a label."""

import re

# What programs and spreadsheets write where they have no value, and no one would use as a label.
NO_LABEL = {"", "nan", "-nan", "nat", "<na>", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"}
NO_LABEL |= {"#name?", "#null!", "#nv", "#wert!"}
# For columns of numbers. The last are plant historians'.
MISSING = NO_LABEL | {"-", "--", "?", "na", "n/a", "null", "none", "missing"}
MISSING |= {"bad", "bad input", "no data", "i/o timeout", "comm fail", "shutdown"}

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
