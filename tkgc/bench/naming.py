"""Names of directories and files, and the names that models have in print."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tkgc import cards
from tkgc.errors import UnknownNameError
from tkgc.models import registry

DIGEST_LENGTH = 12
_MAX_SLUG_BYTES = 48


def create_slug(*texts: str) -> str:
    """Return the non-empty `texts` as one portable file name, each truncated separately."""
    words = (re.sub(r"[^\w.]+", "-", text) for text in texts)
    truncated_words = (word.encode()[:_MAX_SLUG_BYTES].decode(errors="ignore").strip("-.") for word in words)
    return "-".join(filter(None, truncated_words))


def deduplicate_names(names: Iterable[str]) -> Iterator[str]:
    """Yield `names`, with a numeric suffix on each repetition. Case is ignored, as some file systems ignore it."""
    used_names = set()
    for name in names:
        unique_name = name
        suffix = 1
        while unique_name.casefold() in used_names:
            suffix += 1
            unique_name = f"{name}-{suffix}"
        used_names.add(unique_name.casefold())
        yield unique_name


def compute_digest(*values: Any) -> str:
    """Return a short hash of JSON-serializable `values`."""
    content = json.dumps(values, sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:DIGEST_LENGTH]


def get_display_name(model: str) -> str:
    """Return the model's name as a paper prints it, such as `TComplEx` for `tcomplex`."""
    if parts := registry.get_parts(model):
        return "+".join(map(get_display_name, parts))
    try:
        card = registry.get_card(model)
    except UnknownNameError:  # a stored run of a model that is not imported
        return model
    if card.get("display_name", model) != model:
        return card["display_name"]
    text = card["summary"] if model in cards.list_models() else registry.find_model(model).__name__
    match = re.search(re.escape(model), text, re.IGNORECASE)
    return match[0] if match else model
