"""The Optuna study of a search, stored in an SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tkgc.errors import TkgcError

STUDY_FILE = "study.db"
_STUDY_NAME = "tkgc"
_EXCLUDED_TRIALS = "excluded_trials"


def import_optuna() -> Any:
    """Return the optional module `optuna`, or raise a TkgcError that says how to install it."""
    try:
        import optuna
    except ImportError:
        raise TkgcError("tuning needs Optuna: pip install optuna") from None
    return optuna


def require_own_database(path: Path) -> None:
    """Raise a TkgcError if `path` is damaged or belongs to another program, since Optuna would write to it."""
    if not path.exists():
        return
    try:
        with closing(sqlite3.connect(path)) as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            studies = connection.execute("SELECT study_name FROM studies").fetchall() if "studies" in tables else None
    except sqlite3.DatabaseError as error:
        raise TkgcError(f"cannot open {path}: {error}") from None
    if tables and studies not in ([], [(_STUDY_NAME,)]):
        raise TkgcError(f"{path} was not written by tkgc tune; move it, or choose another --out")


@contextmanager
def open_study(directory: Path) -> Iterator[Any]:
    """Yield the study in `directory`, which is created if it does not exist."""
    optuna = import_optuna()
    # The path stays out of the URL, whose escaping differs between versions of SQLAlchemy.
    connect = partial(sqlite3.connect, directory.resolve() / STUDY_FILE, check_same_thread=False)
    storage = optuna.storages.RDBStorage(f"sqlite:///{STUDY_FILE}", engine_kwargs={"creator": connect})
    try:
        if _STUDY_NAME not in optuna.get_all_study_names(storage):
            verbosity = optuna.logging.get_verbosity()
            optuna.logging.set_verbosity(optuna.logging.WARNING)
            optuna.create_study(storage=storage, study_name=_STUDY_NAME, direction="maximize")
            optuna.logging.set_verbosity(verbosity)
        yield optuna.load_study(storage=storage, study_name=_STUDY_NAME)
    finally:
        storage.remove_session()
        storage.engine.dispose()


def list_counted_trials(study: Any) -> list[Any]:
    """Return the completed, pruned and failed trials that count toward the budget, in order."""
    excluded_numbers = study.user_attrs.get(_EXCLUDED_TRIALS, [])
    return [trial for trial in study.trials if trial.state.is_finished() and trial.number not in excluded_numbers]


def find_best_trial(trials: list[Any]) -> Any | None:
    """Return the first completed trial with the highest value, or None if none completed."""
    completed_trials = [trial for trial in trials if trial.state.name == "COMPLETE"]
    return max(completed_trials, key=lambda trial: trial.value, default=None)


def recover_study(study: Any) -> None:
    """Return interrupted trials to the budget, and all trials if none of them completed."""
    trial_states = import_optuna().trial.TrialState
    excluded_numbers = set(study.user_attrs.get(_EXCLUDED_TRIALS, []))
    for trial in study.get_trials(states=[trial_states.RUNNING]):
        study.tell(trial.number, state=trial_states.FAIL)
        # Only one retry: the trial itself may be what kills the process.
        if trial.number - 1 not in excluded_numbers:
            excluded_numbers.add(trial.number)
    if find_best_trial(study.trials) is None:
        excluded_numbers.update(trial.number for trial in study.trials if trial.state.is_finished())
    study.set_user_attr(_EXCLUDED_TRIALS, sorted(excluded_numbers))
