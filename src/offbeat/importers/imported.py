"""The result of translating another library's config."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Imported:
    values: dict[str, Any]  # under offbeat's keys
    notes: list[str] = field(default_factory=list)

    def ignore(self, library: str, keys: list[str]) -> None:
        """List, in one note and in full, the keys that have no meaning here."""
        if keys:
            self.notes.append(f"These {library} keys do nothing in offbeat: {', '.join(keys)}.")
