import pytest
import torch

import tkgc
from tests.helpers import create_intervals, get_width_settings
from tests.models.echo.oracle import compute_echo_score
from tests.models.embedding import formulas
from tests.models.ltgq.oracle import ltgq
from tkgc.models.registry import find_model
from tkgc.prediction.top_answers import NO_EVIDENCE
from tkgc.testing import check_scorer

MODELS = list(tkgc.list_models())
FORECASTERS = ("re-gcn", "recurrency")  # forecasting/ has their contract tests
FORMULAS = {**vars(formulas), "complex": formulas.complex_, "ltgq": ltgq, "echo": compute_echo_score}
VARIANTS = [
    ("ttranse", {"norm": "l1"}),
    ("ttranse", {"norm": "l2"}),
    ("hyte", {"norm": "l1"}),
    ("ltgq", {"trilinear_rank": 6, "trilinear_every": 2, "trilinear_share": 0.7, "epochs": 7}),
    ("telm", {"warm_epochs": 1}),
    ("rotateqvs", {"norm": "l2"}),
    ("timeplex", {"recurrence_weight": 5, "pair_weight": 3}),
]


@pytest.mark.parametrize(
    ("model", "settings"), [*((model, {}) for model in MODELS if model not in FORECASTERS), *VARIANTS], ids=str
)
@pytest.mark.filterwarnings("ignore:the scores of complex ignore time")
def test_contract(model, settings):
    check_scorer(model, FORMULAS[model.replace("-", "_")], dim=16, **settings)


def test_timeplex_excludes_a_fact_throughout_its_interval():
    settings = {
        "recurrence_weight": 5,
        "pair_weight": 3,
        "dim": 32,
        "epochs": 20,
        "schedule": "constant",
        "l2_weight": 0,
    }
    check_scorer("timeplex", formulas.timeplex, create_intervals(entities=24), **settings)


@pytest.mark.parametrize(
    ("model", "preset"), [(name, preset) for name in MODELS for preset in tkgc.list_models()[name]["presets"]]
)
def test_every_preset_runs_on_intervals_and_answers_all_four_queries(model, preset):
    run = tkgc.train(model, create_intervals(), preset=preset, **get_width_settings(model, 8), epochs=1, progress=False)
    fact = {"subject": "e0", "relation": "r0", "object": "e1", "time": "1995"}
    for slot in fact:
        answers = run.predict(**{**fact, slot: None}, top=2)
        if slot == "time" and model in ("complex", "recurrency", "re-gcn"):  # all times tie for this triple
            assert answers["note"].tolist() == [NO_EVIDENCE]
        else:
            assert answers[slot].nunique() == 2


@pytest.mark.parametrize("model", MODELS)
def test_every_entry_of_a_card_is_valid(model):
    from tkgc.runs.config import RunConfig

    card = tkgc.list_models()[model]
    assert {"summary", "citation", "fidelity", "published"} <= set(card)
    assert {"quick", "paper" if card["fidelity"] != "original" else "best"} <= set(card["presets"])
    for name, preset in card["presets"].items():
        for dataset in (key for key, value in preset.items() if isinstance(value, dict)):
            assert dataset in tkgc.list_datasets()
            RunConfig.create(model, name, None, preset[dataset])


def test_contract_rejects_a_model_whose_paths_disagree():
    class Leaky(find_model("tcomplex")):
        def encode(self, queries):
            encoded = super().encode(queries)
            return encoded - encoded.mean(0)

    with pytest.raises(AssertionError, match="disagrees"):
        check_scorer(Leaky, dim=8)


def test_contract_rejects_a_wrong_formula():
    with pytest.raises(AssertionError, match="formula"):
        check_scorer("tntcomplex", formulas.tcomplex, dim=8)


@pytest.mark.parametrize("model", ["tero", "boxte"])
def test_recomputing_blocks_leaves_gradients_unchanged(small, monkeypatch, model):
    run = tkgc.train(model, small, dim=8, epochs=1, progress=False, device="cpu")
    facts = run.task.graph.facts[:30]
    queries = tkgc.Queries(facts[:, 0], facts[:, 1], facts[:, 3])

    def compute_gradients():
        return torch.autograd.grad(run.scorer(queries).square().sum(), run.scorer.times.weight)

    expected = compute_gradients()
    monkeypatch.setattr("tkgc.models.distances._MAX_STORED_ELEMENTS", 0)
    monkeypatch.setattr("tkgc.models.distances._BLOCK_ELEMENTS", {"cpu": 700})
    torch.testing.assert_close(compute_gradients(), expected, rtol=1e-4, atol=1e-4)
