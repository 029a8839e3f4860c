import pytest

import tkgc
from tests.helpers import create_intervals

MARKUP = "<script>a_b|$&"


@pytest.fixture(scope="session")
def results(small, tmp_path_factory):
    """One benchmark with seeds, a sweep, an ablation, two interval protocols, two histories and an external run."""
    directory = tmp_path_factory.mktemp("benchmark")
    facts = tkgc.read(small.to_frame().astype(str).replace("Visits", f"{MARKUP} 東京 ğ λ"))
    forecast = tkgc.read("demo:entities=12:facts=150:days=20", chronological=True)
    stored_run = tkgc.train("teast", facts, out=directory / "stored", dim=8, epochs=1, progress=False)
    blocks = [
        {
            "models": ["complex", "tntcomplex"],
            "seeds": [0, 1],
            "settings": {"epochs": 5},
            "model_settings": {"complex": {"negatives": 7}, "tntcomplex": {"negatives": 0}},
        },
        {
            "models": ["tcomplex"],
            "ablations": {"tcomplex": {"[narrow]": {"dim": 2}, "medium": {"dim": 4}, MARKUP: {"n3_weight": 0.5}}},
        },
        {
            "models": ["tcomplex", "complex"],
            "datasets": [create_intervals()],
            "variants": {protocol: {"protocol": protocol} for protocol in ("endpoints", "expanded")},
        },
        {"models": ["echo", "tcomplex"], "datasets": [forecast]},
        {"models": ["echo"], "datasets": [forecast], "settings": {"history": "valid"}},
    ]
    suite = {"datasets": [facts], "settings": {"dim": 8, "epochs": 1}, "blocks": blocks}
    return tkgc.benchmark(suite, external={"Earlier": stored_run}, out=directory / "out", progress=False)
