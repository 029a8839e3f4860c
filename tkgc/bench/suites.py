"""Expanding a suite into jobs: models x datasets x variants x seeds. docs/benchmarks.md has the format."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any

from tkgc import cards
from tkgc.bench.external import ExternalResult, load_external_results
from tkgc.bench.jobs import Job
from tkgc.bench.pickling import pickle_classes
from tkgc.bench.published import validate_published_entries
from tkgc.bench.rows import Row, create_skipped_row
from tkgc.bench.search_space import flatten_settings
from tkgc.bench.tuning import Search
from tkgc.data.facts import Facts
from tkgc.data.sources import read
from tkgc.errors import TkgcError, require_choice
from tkgc.files import StrPath, read_toml
from tkgc.log import log
from tkgc.models import registry
from tkgc.ranking.task import Task, TimeSettings
from tkgc.runs.config import RunConfig

Layer = dict[str, Any]
"""The keys of the top level, of one block, or of the caller's overrides."""

_LIST = (list, tuple, range)
_TABLE_OR_FILE = (Mapping, str, os.PathLike)
_BLOCK_KEYS: dict[str, tuple[Any, str]] = {
    "models": (_LIST, "a list"),
    "datasets": (_LIST, "a list"),
    "seeds": (_LIST, "a list"),
    "preset": (str, "a string"),
    "settings": (_TABLE_OR_FILE, "a table, or the path of a TOML file"),
    "model_settings": (Mapping, "a table with an entry for each model"),
    "variants": (Mapping, "a table"),
    "ablations": (Mapping, "a table with an entry for each model"),
    "tune": ((int, Mapping), "a number of trials, or a table with trials"),
    "read": (Mapping, "a table"),
}
_SUITE_KEYS = _BLOCK_KEYS | {
    "blocks": (_LIST, "a list of tables, each headed [[blocks]]"),
    "external": (Mapping, "a table from labels to stored runs"),
    "published": (_LIST, "a list of tables, each headed [[published]]"),
    "skipped_datasets": (_LIST, "a list"),
    "display_names": (Mapping, "a table"),
}


@dataclass(frozen=True)
class Suite:
    """A validated suite.

    Args:
        jobs: The runs to make, in the suite's order.
        external_results: Results that were measured outside the benchmark.
        skipped_rows: The rows of `skipped_datasets`, which tables mark as not run.
        published: Published figures to show below the measured ones.
        display_names: For print, by the name of a model or a dataset.
    """

    jobs: list[Job]
    external_results: list[ExternalResult]
    skipped_rows: list[Row]
    published: list[dict[str, Any]]
    display_names: dict[str, str]


def load_suite(suite: StrPath) -> dict[str, Any]:
    """Return the keys of a TOML file, or of the shipped suite of that name."""
    if Path(suite).suffix == ".toml" or Path(suite).is_file():
        return read_toml(Path(suite))
    resources = [file for file in files("tkgc.suites").iterdir() if file.name.endswith(".toml")]
    shipped = {file.name.removesuffix(".toml"): file for file in resources}
    require_choice("suite", str(suite), sorted(shipped))
    return tomllib.loads(shipped[str(suite)].read_text(encoding="utf-8"))


def expand_suite(definition: Mapping[str, Any], overrides: Mapping[str, Any]) -> Suite:
    """Validate the whole suite, read each dataset once, and return its jobs. `overrides` take precedence."""
    top_level = _validate_layer(definition, _SUITE_KEYS)
    overrides = _validate_layer(overrides, _SUITE_KEYS)
    merged = top_level | overrides
    blocks = [_validate_layer(block, _BLOCK_KEYS) for block in merged.get("blocks") or [{}]]
    _resolve_model_names(top_level, blocks, overrides)

    jobs: list[Job] = []
    dataset_cache: dict[Any, Facts] = {}
    has_only_external = merged.get("external") and not any("models" in layer for layer in (merged, *blocks))
    for block in [] if has_only_external else blocks:
        jobs += _expand_block([top_level, block, overrides], dataset_cache)
    jobs = _deduplicate_jobs(jobs)
    query_counts = _count_test_queries(jobs)

    dataset_names = {job.facts.fingerprint: job.facts.name for job in jobs}
    external = {**top_level.get("external", {}), **overrides.get("external", {})}
    external_results = load_external_results(external, dataset_names, query_counts)
    for result in external_results:
        if any(result.row["model"] == job.config.model for job in jobs):
            raise TkgcError(f"external.{result.row['model']} has the name of a model of the suite; rename it")
    skipped_names = [name for name in merged.get("skipped_datasets", []) if name not in dataset_names.values()]
    return Suite(
        jobs=jobs,
        external_results=external_results,
        skipped_rows=_create_skipped_rows(jobs, skipped_names),
        published=validate_published_entries(merged.get("published", [])),
        display_names={name: str(text) for name, text in merged.get("display_names", {}).items()},
    )


def _validate_layer(layer: Any, known_keys: dict[str, tuple[Any, str]]) -> Layer:
    if not isinstance(layer, Mapping):
        raise TkgcError(f"blocks must be {_SUITE_KEYS['blocks'][1]}")
    for key, value in layer.items():
        require_choice("suite key", key, known_keys)
        expected_types, description = known_keys[key]
        if not isinstance(value, expected_types):
            raise TkgcError(f"{key} must be {description}, not {value!r}")
    for variants in (layer.get("variants", {}), *layer.get("ablations", {}).values()):
        if not (isinstance(variants, Mapping) and all(isinstance(value, Mapping) for value in variants.values())):
            raise TkgcError('each variant or ablation must be a table of settings, as in "narrow" = { dim = 100 }')
    validated = dict(layer)
    tune = layer.get("tune")
    if tune is not None:
        validated["tune"] = dict(tune) if isinstance(tune, Mapping) else {"trials": tune}
        for key in validated["tune"]:
            require_choice("key of tune", key, ("trials", "spaces"))
    return validated


def _resolve_model_names(top_level: Layer, blocks: list[Layer], overrides: Layer) -> None:
    """Replace classes and import paths by registered names, in `models` and in the tables that models index."""
    layers = [top_level, *blocks, overrides]
    for layer in layers:
        if "models" in layer:
            layer["models"] = [registry.resolve_model_name(model) for model in layer["models"]]
    suite_models = {model for layer in layers for model in layer.get("models", [])}
    for layer in layers:
        for table, key in ((layer, "model_settings"), (layer, "ablations"), (layer.get("tune", {}), "spaces")):
            entries = table.get(key, {})
            if not (
                isinstance(entries, Mapping) and all(isinstance(item, _TABLE_OR_FILE) for item in entries.values())
            ):
                raise TkgcError(f"{key} must give each model a table, or the path of a TOML file")
            if entries:
                table[key] = {registry.resolve_model_name(model): value for model, value in entries.items()}
            for model in table.get(key, {}):
                if model not in suite_models:
                    raise TkgcError(f"{key} names {model}, which is not in models")


def _merge_tables(layers: list[Layer], key: str) -> dict[str, Any]:
    return {name: value for layer in layers for name, value in layer.get(key, {}).items()}


def _load_table(source: Mapping[str, Any] | StrPath, model: str) -> dict[str, Any]:
    table = source if isinstance(source, Mapping) else read_toml(Path(source))
    return flatten_settings(table, model)


def _merge_settings(layers: list[Layer], model: str) -> dict[str, Any]:
    """Return the settings of `model`, with its `preset`: the shared ones, then its own, then the overrides."""

    def get_shared_settings(layer: Layer) -> dict[str, Any]:
        preset = {"preset": layer["preset"]} if "preset" in layer else {}
        return _load_table(layer.get("settings", {}), model) | preset

    def get_own_settings(layer: Layer) -> dict[str, Any]:
        return _load_table(layer.get("model_settings", {}).get(model, {}), model)

    top_level, block, overrides = layers
    settings = get_shared_settings(top_level) | get_shared_settings(block)
    settings |= get_own_settings(top_level) | get_own_settings(block)
    return settings | get_shared_settings(overrides) | get_own_settings(overrides)


def _expand_block(layers: list[Layer], dataset_cache: dict[Any, Facts]) -> Iterator[Job]:
    block = {key: value for layer in layers for key, value in layer.items()}
    for key in ("models", "datasets"):
        if not block.get(key):
            raise TkgcError(f"no {key} given; name a suite, or pass --{key}")
    read_options = _merge_tables(layers, "read")
    for dataset in block["datasets"]:
        cache_key = (dataset if isinstance(dataset, str | os.PathLike) else id(dataset), repr(read_options))
        if cache_key not in dataset_cache:
            dataset_cache[cache_key] = read(dataset, **read_options)
            for line in dataset_cache[cache_key].source_description:
                log.info(line)
        for model in block["models"]:
            try:
                yield from _expand_model(model, dataset_cache[cache_key], block, layers)
            except TkgcError as error:
                raise TkgcError(f"{model}: {error}") from None


def _expand_model(model: str, facts: Facts, block: Layer, layers: list[Layer]) -> Iterator[Job]:
    settings = _merge_settings(layers, model)
    preset = settings.pop("preset", None)
    search = _create_search(model, preset, facts, settings, _merge_tables(layers, "tune"))
    variants = dict(block.get("variants") or {"": {}})
    if ablations := _merge_tables(layers, "ablations").get(model):
        base_variant: dict[str, Any] = {} if {} in variants.values() else {"": {}}
        variants = base_variant | variants | dict(ablations)
    seed_settings = [{"training.seed": seed} for seed in block.get("seeds", [])] or [{}]
    classes = {part: registry.find_model(part) for part in registry.get_parts(model) or [model]}
    pickled_classes = pickle_classes(classes)
    source_hash = registry.compute_source_hash(model)

    for (variant, changes), seed in product(variants.items(), seed_settings):
        variant_settings = flatten_settings(changes, model)
        config = RunConfig.create(model, preset, facts, settings | variant_settings | seed)
        yield Job(config, facts, variant, variant_settings, source_hash, pickled_classes, search)


def _create_search(
    model: str, preset: str | None, facts: Facts, settings: dict[str, Any], tune: dict[str, Any]
) -> Search | None:
    if tune and "trials" not in tune:
        raise TkgcError("tune needs trials, as in tune = { trials = 20 }")
    if not tune or tune["trials"] == 0:
        return None
    space_source = tune.get("spaces", {}).get(model)
    space = None if space_source is None else _load_table(space_source, model)
    search = Search.create(model, preset, facts, settings, space, tune["trials"])
    return search if search.space else None


def _deduplicate_jobs(jobs: list[Job]) -> list[Job]:
    """Drop repeated jobs, and raise a TkgcError for different jobs that a table could not tell apart."""
    unique_jobs: dict[tuple[Any, ...], Job] = {}
    for job in jobs:
        key = str(job), job.config.preset, job.config.time.protocol, job.config.time.history
        first = unique_jobs.setdefault(key, job)
        has_same_search = (first.search and first.search.relative_path) == (job.search and job.search.relative_path)
        if first.digest != job.digest or not has_same_search:
            raise TkgcError(f"two different runs are both called '{job}'; give one a variant or another name")
    return list(unique_jobs.values())


def _count_test_queries(jobs: list[Job]) -> dict[tuple[str, str], int]:
    """Return the number of test queries by fingerprint and protocol, or raise a TkgcError if one is zero."""
    query_counts: dict[tuple[str, str], int] = {}
    distinct_tasks: set[tuple[Facts, TimeSettings]] = {(job.facts, job.config.time) for job in jobs}
    for facts, time_settings in distinct_tasks:
        fact_count = Task(facts, time_settings).protocol.rows.sizes["test"]
        if not fact_count:
            raise TkgcError(f"{facts.name} has no test facts to compare models on")
        query_counts[facts.fingerprint, time_settings.protocol] = 2 * fact_count
    return query_counts


def _create_skipped_rows(jobs: list[Job], dataset_names: list[str]) -> list[Row]:
    rows = {}
    for dataset in dataset_names:
        require_choice("dataset in skipped_datasets", dataset, cards.list_datasets())
        for job in jobs:
            row = create_skipped_row(job, dataset)
            rows[dataset, row["model"], row["variant"], row["preset"], row["protocol"], row["history"]] = row
    return list(rows.values())
