"""A trained model together with its data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from tkgc.data.facts import TRAIN, Facts
from tkgc.errors import TkgcError, UnknownNameError
from tkgc.files import StrPath
from tkgc.keywords import ParseKeywords, ReadKeywords
from tkgc.log import log
from tkgc.models import registry
from tkgc.models.base import BaseScorer
from tkgc.models.graph_scorer import GraphScorer
from tkgc.models.masked_scorer import MaskedScorer
from tkgc.models.source_hash import has_source_changed
from tkgc.prediction.calibration import Calibration
from tkgc.prediction.candidates import resolve_constraints
from tkgc.prediction.predictor import Predictor
from tkgc.prediction.queries import OBJECT, NamedQueries
from tkgc.prediction.reliability import measure_reliability
from tkgc.prediction.service import PredictionService
from tkgc.prediction.top_answers import DEFAULT_TOP, MAX_ANSWERS, AnswerOptions, answer_queries
from tkgc.ranking.task import Task
from tkgc.runs import export
from tkgc.runs.additions import append_facts, read_additional_facts, require_same_time_kind
from tkgc.runs.config import RunConfig
from tkgc.runs.directory import RECORD, RunDirectory
from tkgc.runs.holdout import create_validation
from tkgc.runs.stages import Stage, build_stages
from tkgc.runs.storage import report_damaged_file
from tkgc.training.hardware import choose_device

DEFAULT_LIST_LENGTH = 20


@dataclass(eq=False)
class Run:
    """A trained model with its data and settings. `train` and `load_run` return one.

    Attributes:
        scorer: The model, a `torch.nn.Module`. A graph model reads the training facts.
        task: The data as the model receives it.
        added_count: The number of facts at the end of `facts` that were added after training.
    """

    directory: RunDirectory
    config: RunConfig
    task: Task
    scorer: BaseScorer
    added_count: int = 0
    _stored_calibration: Calibration | None = field(init=False)

    def __post_init__(self) -> None:
        self._stored_calibration = self.directory.read_calibration()

    def __repr__(self) -> str:
        return f"Run({self.config.model} on {self.facts.name}, in {self.path})"

    @property
    def path(self) -> Path:
        """The run directory."""
        return self.directory.path

    @property
    def facts(self) -> Facts:
        """The facts of all splits."""
        return self.task.facts

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, by name."""
        return self.config.settings

    @property
    def metrics(self) -> dict[str, Any] | None:
        """`valid` and `test`, as recorded when training finished."""
        return self.directory.read_metrics()

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch: `epoch`, `loss`, any named loss terms, `train_seconds` and `valid_mrr`."""
        return pd.DataFrame(self.directory.read_history())

    @torch.inference_mode(False)
    def predict(
        self,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        time: Any = None,
        *,
        top: int | None = DEFAULT_TOP,
        queries: StrPath | pd.DataFrame | Sequence[Mapping[str, Any]] | None = None,
        candidates: Sequence[str] | None = None,
        exclude_known: bool = False,
        explain: bool | int = False,
        **options: Unpack[ParseKeywords],
    ) -> pd.DataFrame:
        """Return the best candidates for the slot that is left out, best first; with all four, that fact's score.

        Answers use the facts of all splits. `probability` is that the answer is true, given that the query has a true
        answer which the data lacks.

        Args:
            top: The number of answers for each query. None lists every candidate.
            queries: Many queries at once: a file, a frame or a list of dictionaries. A frame's index and further
                columns are kept. A row that cannot be answered gets its reason in `note`.
            candidates: The only entities, or relations, to offer.
            exclude_known: Whether to leave out the answers that the data has.
            explain: Adds the column `evidence`, with the facts that raised each answer most: three, or this many.
            options: Options for reading `queries` and `time`. Those of the run's data are the defaults.
        """
        self._validate_request(top, explain)
        named_queries = NamedQueries.read(self.facts, (subject, relation, object, time), queries, dict(options))
        answer_options = AnswerOptions(top, candidates, exclude_known, explain)
        return answer_queries(self._service.predictor, self._service.get_calibration, named_queries, answer_options)

    @torch.inference_mode(False)
    def predict_missing_facts(
        self,
        top: int = DEFAULT_LIST_LENGTH,
        *,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        explain: bool | int = False,
    ) -> pd.DataFrame:
        """Return the likeliest facts that the data lacks, best first.

        `probability` is that the fact is true, if the data lacks about as many facts as its validation split holds.

        Args:
            top: The number of facts to list.
            subject: If given, only facts with this subject are listed; likewise for `relation` and `object`.
            explain: As for `predict`.
        """
        self._validate_request(top, explain)
        constraints = resolve_constraints(self.facts, (subject, relation, object))
        return self._service.list_missing_facts(top or MAX_ANSWERS, constraints, explain)

    @torch.inference_mode(False)
    def forecast_facts(
        self,
        horizon: int = 1,
        top: int = DEFAULT_LIST_LENGTH,
        *,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        explain: bool | int = False,
    ) -> pd.DataFrame:
        """Return the likeliest facts of the steps after the last fact, best first.

        `probability` is that the fact occurs within the horizon.

        Args:
            horizon: The number of steps, of the run's granularity.
            top: The number of facts to list.
            subject: If given, only facts with this subject are listed; likewise for `relation` and `object`.
            explain: As for `predict`.
        """
        self._validate_request(top, explain)
        constraints = resolve_constraints(self.facts, (subject, relation, object))
        return self._service.list_future_facts(horizon, top or MAX_ANSWERS, constraints, explain)

    @torch.inference_mode(False)
    def detect_anomalies(
        self,
        data: Any = None,
        top: int | None = DEFAULT_LIST_LENGTH,
        *,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        explain: bool | int = False,
        **options: Unpack[ReadKeywords],
    ) -> pd.DataFrame:
        """Return the least plausible facts, worst first, each with its `row` in the data, counted from 0.

        `probability` is that the fact is true, if one row in twenty has a wrong subject or object.

        Args:
            data: The facts to check, as anything that `read` takes. By default, the run's own.
            top: The number of facts to list. None lists them all.
            subject: If given, only facts with this subject are listed; likewise for `relation` and `object`.
            explain: As for `predict`.
            options: Options for reading `data`. Those of the run's data are the defaults.
        """
        self._validate_request(top, explain)
        constraints = resolve_constraints(self.facts, (subject, relation, object))
        facts = self._service.predictor.facts
        if data is not None:
            facts = read_additional_facts(data, self.facts, **options)
            require_same_time_kind(self.facts, facts)
        return self._service.list_anomalies(facts, top, constraints, explain)

    @torch.inference_mode(False)
    def measure_calibration(self, sample: int = 4000) -> pd.DataFrame:
        """Return, in ten bins, the mean `probability` of top answers on test, their `frequency` of being true, and
        the number of `queries`. Up to `sample` queries are asked, with the test facts unknown."""
        return measure_reliability(self.scorer, self.task, self._service.get_calibration(OBJECT), sample)

    def with_facts(self, data: Any, **options: Unpack[ReadKeywords]) -> "Run":
        """Return this run, also reading the facts of `data`, which may name new entities. Nothing is trained."""
        if not self.scorer.reads_history:
            raise self._create_capability_error("take new facts")
        facts = append_facts(self.facts, read_additional_facts(data, self.facts, **options))
        return self._replace_facts(facts)

    def with_held_out(self) -> "Run":
        """Return this run, with its validation and test facts as training facts too. Its metrics then mean nothing."""
        return self.with_facts(self.facts)

    def embeddings(self, kind: str = "entities") -> pd.DataFrame:
        """Return a table of vectors, such as `entities`, `relations` or `times`, indexed by name."""
        return export.get_embeddings(self.scorer, self.task, kind)

    def describe(self, split: str = "test") -> pd.DataFrame:
        """Return a row for each query of a split, with the model's view of it: for LTGQ, its granularity weights."""
        return export.describe_queries(self.scorer, self.task, split)

    def export(self, destination: StrPath, format: str = "csv", overwrite: bool = False) -> list[Path]:
        """Write each of the model's tables of embeddings to a file in the directory `destination`."""
        return export.export_tables(self.scorer, self.task, Path(destination), format, overwrite)

    def save(self, out: StrPath, overwrite: bool = False) -> "Run":
        """Write this run, with any facts that `with_facts` added, to the directory `out`, and return it there."""
        destination = RunDirectory(Path(out))
        destination.require_available(overwrite)
        destination.save_copy(self.directory, self.facts)
        return replace(self, directory=destination)

    def _validate_request(self, top: int | None, explain: bool | int) -> None:
        if top is not None and top < 1:
            raise TkgcError(f"top must be at least 1, not {top}")
        if explain and not isinstance(self.scorer, MaskedScorer):
            raise self._create_capability_error("explain its answers")

    def _replace_facts(self, facts: Facts) -> "Run":
        """`facts` begin with this run's own."""
        new_entities = facts.entities[len(self.facts.entities) :]
        if new_entities and not (isinstance(self.scorer, GraphScorer) and self.scorer.supports_new_entities):
            raise TkgcError(
                f"{self.config.model} has no weights for {len(new_entities):,} new entities, such as "
                f"{new_entities[0]!r}; train on all the facts with --warm-start {self.path}"
            )
        task = self.task.with_facts(facts)
        scorer = task.attach_history(self.scorer, facts.get_split("train"))
        return replace(self, task=task, scorer=scorer, added_count=self.added_count + len(facts) - len(self.facts))

    def _create_capability_error(self, capability: str) -> TkgcError:
        model = self.config.model
        combination = "" if self.scorer.reads_history else f", or echo+{model}"
        return TkgcError(f"{model} cannot {capability}; train echo{combination}")

    @cached_property
    def _service(self) -> PredictionService:
        facts = self.facts
        if self.added_count:  # a held-out fact that was added again must count once
            hashes = pd.Series(facts.compute_hashes())
            is_added = np.arange(len(facts)) >= len(facts) - self.added_count
            facts = facts.take(~(is_added & hashes.isin(hashes[facts.split != TRAIN]).to_numpy()))
        get_validation = partial(create_validation, self.scorer, self.task, self.config)
        return PredictionService(Predictor(self.scorer, self.task, facts), get_validation, self._stored_calibration)


@torch.inference_mode(False)
def load_run(path: StrPath, device: str = "auto") -> Run:
    """Open the run directory `path`, with the model on `device`: "auto", "cpu", "cuda" or "cuda:N"."""
    directory = RunDirectory(Path(path))
    torch_device = choose_device(device)
    task, stages = load_stages(directory)
    run = Run(directory, stages[-1].config, task, stages[-1].scorer.to(torch_device).eval())
    return run._replace_facts(directory.read_facts()) if "trained_on" in directory.read_record() else run


def load_stages(directory: RunDirectory) -> tuple[Task, list[Stage]]:
    """Return the stored run's task, and its stages with the best weights loaded."""
    record = directory.read_record()
    model = record["model"]
    try:
        for name in registry.get_parts(model) or [model]:
            registry.find_model(name)
    except UnknownNameError as error:
        remedy = "if it is your own, import it first, or pass --model my_module:MyModel"
        raise TkgcError(f"{str(error).partition(';')[0]}; {remedy}") from None
    is_edited = has_source_changed(record.get("source_hash"), registry.compute_source_hash(model))
    if is_edited:
        log.warning(
            f"the source of {model} has changed since {directory.path} was trained, so its weights may no longer "
            "fit the code, and results may be wrong; restore the source, or train again"
        )
    facts = directory.read_training_facts()
    config = directory.read_config(facts)
    with report_damaged_file(directory.path / RECORD):
        task = Task(facts, config.time, directory.read_timeline())
        stages = build_stages(config, task)
    directory.get_stage_files().load_best_weights(stages[-1].scorer)
    return task, stages
