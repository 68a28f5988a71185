"""What a cell's text may spell, other than a number or a label."""

import re

# For columns of numbers. In one of labels, "none" is a label.
MISSING = (
    frozenset(
        ("", "-", "--", "?", "na", "n/a", "nan", "-nan", "nat", "<na>", "null", "none", "missing")
    )
    | frozenset(
        # What spreadsheets and plant historians write where they have no value.
        ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv", "#wert!")
    )
    | frozenset(("bad", "bad input", "no data", "i/o timeout", "comm fail", "shutdown"))
)

TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# A flag has no labels, so it can take more words.
FLAGS = TRUTHS | dict.fromkeys(("t", "y", "x", "on", "wahr", "ja", "vrai", "oui"), 1.0)
FLAGS |= dict.fromkeys(("f", "n", "off", "falsch", "nein", "faux", "non"), 0.0)

# Some number, date, time or list, in whatever convention.
_DATUM = re.compile(
    r"[-+−(\[]* ?[.,]?\d[-+\d.,:/'eEtTzZ\s()\[\]]*(?:[ap]m|utc)?"
    r"|\d{1,2}[- ][a-z]{3,9}[- ]\d.*|[a-z]{3,9}\.? \d{1,2},? \d{4}.*",
    re.IGNORECASE,
)


def is_datum(cell: str) -> bool:
    return bool(_DATUM.fullmatch(cell.strip()))


def is_word(cell: str) -> bool:
    """Whether the cell is text that stands for no value."""
    text = cell.strip().lower()
    return not (text in MISSING or text in TRUTHS or is_datum(text))
