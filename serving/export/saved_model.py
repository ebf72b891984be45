"""Turn a trained model into a checked, numbered SavedModel."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from models.catalogue import Catalogue
from models.events import Events
from models.ranking.scorer import Scorer
from models.ranking.search_index import choose_search
from models.recommender import Recommender
from models.settings import KINDS, PADDING
from serving import versions
from serving.errors import ServingError
from serving.export.signatures import INPUTS, Signatures, Site
from serving.export.verification import Request, verify
from serving.export.vocabularies import Vocabularies
from serving.manifest import Limits, Manifest, write_manifest
from serving.settings import MAX_IDS, MIN_ITEMS_FOR_FAST_SEARCH, ExportSettings
from serving.warmup import write_warmup

_CHECKED_ROWS, _CHECKED_WIDTH, _RANDOM_ITEMS = len(KINDS), 256, 20


def export_model(
    scorer: Scorer,
    vocabularies: Vocabularies,
    base_path: str,
    settings: ExportSettings,
    *,
    run_facts: dict[str, Any],
    sample: tuple[NDArray[Any], NDArray[Any]],
    site: Site = Site(),  # noqa: B008
) -> str:
    """Write the next version under `base_path`, and return its folder.

    Args:
        scorer: What the signatures answer with. Its model is folded.
        vocabularies: The raw ids of its indices.
        base_path: A local folder of numbered versions.
        settings: The `export` section.
        run_facts: The fields of the `Manifest` that describe the run.
        sample: Users [B] and their items [B, n], as indices. A few check the export, and none is
            stored. The fast search needs 1,000 or more, drawn at random, to be tuned and measured.
        site: The placements, and any users' histories that the version is to hold.
    """
    model, catalogue = scorer.model.fold(), scorer.catalogue
    _check_arguments(model, catalogue, vocabularies)
    users, histories = (np.asarray(indices, np.int32) for indices in sample)
    if not model.reads_users:  # Then the export knows nothing of them.
        vocabularies, users = vocabularies._replace(users=["", ""]), np.zeros_like(users)
    large = catalogue.recommendable.sum() >= MIN_ITEMS_FOR_FAST_SEARCH
    with versions.staging(base_path) as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are using a softmax")  # Over one item of history.
        fast, report = None, {"method": "exact"}
        if settings.search == "fast" or (settings.search == "auto" and large):
            fast, report = choose_search(
                scorer, users, Events(items=histories), settings.k, settings.min_recall
            )
        signatures = Signatures(scorer, fast or scorer, vocabularies, settings, site)
        signatures.save(str(folder))
        limits = Limits(k=settings.max_k, rows=signatures.max_rows, ids=MAX_IDS)
        facts = {"search": report, "limits": limits, "name": site.name}
        facts |= {"placements": [*site.placements], "stores_histories": bool(site.histories)}
        write_manifest(folder, Manifest(**run_facts, **facts))
        if site.histories:
            users_table = pa.table({"id": site.histories.users, "events": site.histories.lengths})
            pq.write_table(users_table, folder / versions.STORED_USERS, compression="zstd")
        # The warm-up file stays in the version, so its visitors are made up.
        made_up = _random_items(catalogue, len(KINDS))
        nobody = np.full(len(KINDS), PADDING)
        write_warmup(folder, _requests(vocabularies, nobody, made_up, made_up, settings.k))
        users, histories = users[:_CHECKED_ROWS], histories[:_CHECKED_ROWS, -_CHECKED_WIDTH:]
        candidates = _random_items(catalogue, len(users))
        requests = _requests(vocabularies, users, histories, candidates, settings.k)
        coarse, fine = scorer.logits(scorer.encode(users, Events(items=histories)), candidates)
        verify(folder, requests, {"intent_logits": coarse, "item_logits": fine})
        return str(versions.publish(folder, base_path))


def _check_arguments(model: Recommender, catalogue: Catalogue, vocabularies: Vocabularies) -> None:
    sizes = model.user_count, model.item_count, model.intent_count
    for name, ids, size in zip(vocabularies._fields, vocabularies, sizes, strict=True):
        if len(ids) != size or list(ids[:2]) != ["", ""]:
            raise ServingError(f'The model needs {size} {name}, of which the first two are "".')
    if not catalogue.recommendable.any():
        raise ServingError("The model knows no available item, so it has nothing to recommend.")
    for weight in model.weights:
        if not np.isfinite(weight.numpy()).all():
            raise ServingError(f"The weight {weight.path} is not finite. Train the model again.")


def _random_items(catalogue: Catalogue, rows: int) -> NDArray[np.int32]:
    """Return rows of known items, each as likely as any other."""
    known = np.flatnonzero(catalogue.known_items).astype(np.int32)
    return np.random.default_rng(0).choice(known, (rows, _RANDOM_ITEMS))


def _requests(
    vocabularies: Vocabularies,
    users: NDArray[Any],
    histories: NDArray[Any],
    candidates: NDArray[Any],
    k: int,
) -> list[Request]:
    """Return one request for each signature."""
    items = [[vocabularies.items[index] for index in row] for row in candidates]
    inputs: dict[str, Any] = {
        "user": [vocabularies.users[index] for index in users],
        "history": [[vocabularies.items[index] for index in row] for row in histories],
        "name": [KINDS[row % len(KINDS)] for row in range(len(users))],
        "types": [[""] * len(row) for row in histories],
        "times": [list(range(1, len(row) + 1)) for row in histories],
        "anchors": [row[-2:] for row in items],
        "candidates": items,
        "item": [row[0] for row in items],
        "k": [k] * len(users),
        "exclude": [row[:1] for row in items],
        "allow_items": [[""]] * len(users),
        "allow_intents": [[""]] * len(users),
    }
    return [(name, {key: inputs[key] for key in keys}) for name, keys in INPUTS.items()]
