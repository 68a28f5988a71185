"""The result of translating another library's config."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from offbeat.base.settings import parse_boolean


@dataclass
class ImportedConfig:
    values: dict[str, Any]  # under offbeat's keys
    notes: list[str] = field(default_factory=list)
    defaults: Mapping[str, Any] = field(default_factory=dict)  # the other library's

    def merged(self) -> dict[str, Any]:
        defaults = dict(self.defaults)
        if parse_boolean(self.values.get("normalize_observations")) is False:
            defaults.pop("observation_epsilon", None)
        return defaults | self.values

    def ignore(self, library: str, keys: list[str]) -> None:
        """List, in one note and in full, the keys that have no meaning here."""
        if keys:
            self.notes.append(f"These {library} keys do nothing in offbeat: {', '.join(keys)}.")
