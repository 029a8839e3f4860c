"""echo's ranks for entities that it was not trained on, before and after their facts are added.

python -m runners.profiling.newcomers DATA
"""

import sys
import tempfile

import numpy as np

import tkgc
from tkgc.data.facts import TRAIN, Facts
from tkgc.ranking.metrics import HITS

_NEWCOMER_SHARE = 0.1


def print_metrics(name: str, ranks: np.ndarray) -> None:
    hits = " / ".join(f"{(ranks <= k).mean():.3f}" for k in HITS)
    print(f"{name}: MRR {(1 / ranks).mean():.3f}, Hits {hits}, {len(ranks):,} queries", flush=True)


def measure_newcomers(facts: Facts, out: str) -> None:
    is_new = np.random.default_rng(0).random(len(facts.entities)) < _NEWCOMER_SHARE
    withheld = (is_new[facts.subject] | is_new[facts.object]) & (facts.split == TRAIN)
    run = tkgc.train("echo", facts.take(~withheld), out=out)
    print(f"{is_new.sum()} entities and their {withheld.sum():,} training facts are withheld")
    for name, evaluated_run in (("before their facts are added", run), ("after", run.with_facts(facts.take(withheld)))):
        result = tkgc.evaluate(evaluated_run)
        involved = is_new[result.facts.subject] | is_new[result.facts.object]
        print_metrics(f"{name}, facts with a newcomer", result.rank[involved])
        print_metrics(f"{name}, other facts", result.rank[~involved])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        measure_newcomers(tkgc.read(sys.argv[1]), directory)
