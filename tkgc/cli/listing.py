"""The `list` command: the built-in models and datasets."""

from argparse import Namespace

from tkgc import cards
from tkgc.cli import common
from tkgc.errors import require_choice
from tkgc.settings import get_declared_settings

_DEMO_CARD = {"summary": "Synthetic: invented countries with seasons, alliances and returned visits"}
_NESTED_KEYS = ("presets", "published", "files", "search", "gate")


def add_commands(commands: common.Commands) -> None:
    parser = common.add_command(commands, "list", list_cards)
    parser.add_argument("name", nargs="?", metavar="NAME", help="models, datasets, the name of one, or module:Class")
    common.add_json(parser)


def list_cards(arguments: Namespace) -> None:
    """List the models and datasets, or show the card of one."""
    groups = {"models": cards.list_models(), "datasets": {"demo": _DEMO_CARD, **cards.list_datasets()}}
    all_cards = groups["models"] | groups["datasets"]
    name = arguments.name
    if name and ":" in name:
        _print_own_model(common.import_model(name), arguments.json)
        return
    if name in all_cards:
        _print_card(name, all_cards[name], arguments.json)
        return
    if name:
        require_choice("name", name, [*groups, *all_cards])
        groups = {name: groups[name]}
    if arguments.json:
        common.print_json(groups)
        return
    for title, group in groups.items():
        print(title)
        common.print_rows(("", name, card["summary"]) for name, card in group.items())


def _print_own_model(name: str, as_json: bool) -> None:
    """Print the settings, presets and search space that a user's class declares."""
    from tkgc.bench.naming import get_display_name
    from tkgc.bench.search_space import format_search_space, resolve_search_space
    from tkgc.models import registry
    from tkgc.runs.config import RunConfig

    card = registry.get_card(name)
    config = RunConfig.create(name, None, None, {})
    declared_settings = get_declared_settings(registry.find_model(name))
    defaults = {key: setting.default for key, setting in declared_settings.items()}
    space = resolve_search_space(config, None, ())
    if as_json:
        common.print_json(card | {"display_name": get_display_name(name), "settings": defaults, "search": space})
        return
    common.print_rows([("name", name), ("display_name", get_display_name(name))])
    print("\nsettings:", *(f"{key}={value}" for key, value in defaults.items()))
    for preset, settings in card.get("presets", {}).items():
        print(f"preset {preset}:", *(f"{key}={value}" for key, value in settings.items()))
    print(f"search: {format_search_space(space)}")


def _print_card(name: str, card: cards.Card, as_json: bool) -> None:
    runs = [run for run in cards.read_measured_runs() if run["model"] == name and not run["changes"]]
    if as_json:
        common.print_json(card | {"measured": runs} if "presets" in card else card)
        return
    common.print_rows((key, value) for key, value in card.items() if key not in _NESTED_KEYS)
    for file_name, source in card.get("files", {}).items():
        print(f"{file_name}: {source['url']}")
    for preset in card.get("presets", {}):
        settings = cards.get_preset(name, preset, None)
        print(f"\npreset {preset}:", *(f"{key}={value}" for key, value in settings.items()))
        _print_preset_results(card, [run for run in runs if run["preset"] == preset])


def _print_preset_results(card: cards.Card, runs: list[dict[str, str]]) -> None:
    rows = [("", "test MRR on", "published", "measured")]
    for dataset in cards.list_datasets():
        published = card.get("published", {}).get(dataset, "")
        measured = ", ".join(_format_mrr(run) for run in runs if run["dataset"] == dataset)
        rows.append(("", dataset, str(published), measured or "not run"))
    common.print_rows(rows)


def _format_mrr(run: dict[str, str]) -> str:
    history = f" (history {run['history']})" if run["history"] else ""
    return f"{float(run['mrr']):.3f}{history}"
