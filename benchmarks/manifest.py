"""The suite's workloads and their sizes, from suite/manifest.json."""

import json
from collections.abc import Sequence
from pathlib import Path

SUITE = Path(__file__).parent / "suite"

# By the name of a size, such as "table", and then by workload.
SIZES: dict[str, dict[str, dict[str, int]]] = {}
for entry in json.loads((SUITE / "manifest.json").read_text()):
    for size_name, extents in entry["sizes"].items():
        SIZES.setdefault(size_name, {})[entry["name"]] = extents


def matches(name: str, filters: Sequence[str]) -> bool:
    return any(text in name for text in filters)


def select(sizes: Sequence[str], filters: Sequence[str]) -> list[tuple[str, str]]:
    """Each workload that matches, with each of the sizes that it has."""
    return [(name, size) for size in sizes for name in SIZES[size] if matches(name, filters)]
