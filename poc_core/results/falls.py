"""A source that is read as before and has far fewer rows has most likely arrived in part."""

import json
import re
from collections.abc import Iterator
from typing import Any

from poc_core.results.manifest import Manifest

_LOCATION = ("path", "url_env", "table", "tables", "query", "sheet")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def falls(old: Manifest, new: Manifest, most: float) -> Iterator[str]:
    """A sentence for each unchanged source that lost more than the share `most`."""
    for role, after in new["sources"].items():
        if role not in old["sources"] or not _is_same(old, new, role, _LOCATION):
            continue
        before = old["sources"][role]
        sizes = {"rows": (before["rows"], after["rows"])}
        if new["study"][role]["count"] and _is_same(old, new, role, ("count", "where", "derive")):
            sizes["units"] = before["units"], after["units"]
        for noun, (was, now) in sizes.items():
            if was - now > most * was:
                yield (
                    f"The {role} fell from {was:,} {noun} to {now:,} since run {old['run_id']}, "
                    f"by {1 - now / was:.0%}, and max_fall_share is {most:g}."
                )
                break


def _is_same(old: Manifest, new: Manifest, role: str, keys: tuple[str, ...]) -> bool:
    return _reading(old["study"], role, keys) == _reading(new["study"], role, keys)


def _reading(study: dict[str, Any], role: str, keys: tuple[str, ...]) -> tuple[str, Any]:
    """Those keys, with the parameters that they name. Dates aside, which move every night."""
    text = json.dumps([study[role].get(key) or None for key in keys])
    named = {name: study["params"].get(name) for name in re.findall(r"\$\{?(\w+)", text)}
    return text, {name: value for name, value in named.items() if not _DATE.match(str(value))}
