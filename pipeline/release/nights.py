"""A base path's history of nights, and `nextitem status`."""

import json
import os
from typing import Any

from pipeline.files import PathLike
from pipeline.release.verdict import Verdict
from preprocessing import storage
from serving.errors import ServingError
from serving.publishing import BasePath, open_base_path

HISTORY = ".nextitem-nights.json"  # Hidden, so that a base path among the logs adds none to them.
MAX_NIGHTS = 400


def read_nights(base: BasePath) -> list[dict[str, Any]]:
    """Return the verdicts, oldest first. A damaged history counts as none: it decides nothing."""
    path = storage.join(base.path, HISTORY)
    try:
        return list(json.loads(storage.read(path))["nights"]) if storage.exists(path) else []
    except (KeyError, TypeError, ValueError):
        return []


def add_night(base: BasePath, verdict: Verdict) -> list[dict[str, Any]]:
    """Add a verdict with only its failed checks. Return the history."""
    with base.locked(), storage.replacing(os.path.join(base.path, HISTORY)) as temporary:
        nights = [*read_nights(base), verdict.replace(checks=verdict.failures).to_dict()]
        temporary.write_text(json.dumps({"nights": nights[-MAX_NIGHTS:]}))
    return nights[-MAX_NIGHTS:]


def status(base_path: PathLike) -> dict[str, Any]:
    """Return the `versions`, newest first, the `live` and `reference` ones, and the `nights`.

    Args:
        base_path: The folder or URL that `--publish` names.
    """
    base = open_base_path(base_path)
    versions = [
        {
            "version": number,
            "name": manifest.name or manifest.model_key[:8],
            "published": manifest.published and manifest.published.time,
            "data_through": manifest.seen_through,
            "restores": manifest.published and manifest.published.restores,
            "refreshed": bool(manifest.catalogue),
        }
        for number, manifest in sorted(base.manifests().items(), reverse=True)
    ]
    nights, live = read_nights(base), base.live()
    if live is None and not nights:
        raise ServingError(f"Nothing has been published to {base.path}. Name what --publish did.")
    found = {"base_path": base.path, "live": live, "reference": base.reference()}
    return found | {"versions": versions, "nights": nights}
