"""A synthetic graph of invented countries, whose facts cannot be predicted without their dates."""

from dataclasses import dataclass
from itertools import count, islice, product

import numpy as np

from tkgc.data.facts import UNSPLIT, Facts
from tkgc.data.options import ReadOptions
from tkgc.data.splits import assign_splits
from tkgc.data.time import timestamps
from tkgc.data.time.timestamps import IntArray
from tkgc.errors import TkgcError
from tkgc.settings import Count, Size

RELATIONS = ["Holds exercises with", "Hosts", "Sells harvest to", "Sends aid to", "Visits"]
_EXERCISES, _HOSTS, _SELLS, _AIDS, _VISITS = range(len(RELATIONS))
_SYLLABLES = "al bor cas dor el fen gal hal ir kor lun mar nor or tal ves".split()  # noqa: SIM905
_NAME_SUFFIXES = ("ia", "land", "mark", "ora", "stan")
_FIRST_DAY = timestamps.to_days(timestamps.pack([2020], 1, 1))
_ALLIANCE_DAYS = 40
_FACTS_PER_ALLIANCE = 10
_FACTS_PER_SELLER = 32
_MAX_SIZE = 100_000_000


def demo(entities: Size = 80, facts: Size = 4000, days: Size = 366, seed: Count = 0) -> Facts:
    """Generate facts in which harvests go to a different buyer each season, alliances expire, and visits are returned.

    Args:
        entities: The number of entities.
        facts: The number of facts.
        days: The number of days, from 2020-01-01.
        seed: The seed of the generator.
    """
    if not (2 <= entities <= _MAX_SIZE and max(facts, days) <= _MAX_SIZE):
        raise TkgcError(f"demo needs at least 2 entities, and at most {_MAX_SIZE:,} entities, facts or days")
    generator = _FactGenerator(np.random.default_rng(seed), entities, days)
    pattern_size = facts * 2 // 5
    blocks = [
        generator.generate_harvests(pattern_size),
        generator.generate_alliances(pattern_size),
        generator.generate_visits(facts - 2 * pattern_size),
    ]
    subject, relation, object_, day = np.concatenate(blocks, axis=1)
    time = _convert_days(np.arange(days))[day]
    split = np.full(facts, UNSPLIT, np.int8)
    unsplit_facts = Facts(
        _generate_names(entities), RELATIONS, subject, relation, object_, time, time, split, name="demo"
    )
    return assign_splits(unsplit_facts, ReadOptions())


@dataclass(frozen=True)
class _FactGenerator:
    """Each `generate_` method returns [4, fact_count]: subject, relation, object and day."""

    rng: np.random.Generator
    entity_count: int
    day_count: int

    def generate_harvests(self, fact_count: int) -> IntArray:
        sellers = self.rng.permutation(self.entity_count)[: fact_count // _FACTS_PER_SELLER + 1]
        buyers = self._sample_partners(np.repeat(sellers[:, None], 4, axis=1))  # [sellers, seasons]
        seller_index = self.rng.integers(len(sellers), size=fact_count)
        day = self.rng.integers(self.day_count, size=fact_count)
        season = timestamps.to_months(_convert_days(day)) % 12 // 3
        return np.stack([sellers[seller_index], np.full(fact_count, _SELLS), buyers[seller_index, season], day])

    def generate_alliances(self, fact_count: int) -> IntArray:
        leaders = self.rng.integers(self.entity_count, size=fact_count // _FACTS_PER_ALLIANCE + 1)
        allies = self._sample_partners(leaders)
        start_days = self.rng.integers(max(self.day_count - _ALLIANCE_DAYS, 1), size=len(leaders))
        alliance = self.rng.integers(len(leaders), size=fact_count)
        day = start_days[alliance] + self.rng.integers(min(_ALLIANCE_DAYS, self.day_count), size=fact_count)
        relation = self.rng.choice([_EXERCISES, _AIDS], fact_count)
        return np.stack([leaders[alliance], relation, allies[alliance], day])

    def generate_visits(self, fact_count: int) -> IntArray:
        trip_count = fact_count // 4 + 1
        first_guests = self.rng.integers(self.entity_count, size=trip_count)
        first_days = self.rng.integers(self.day_count, size=trip_count)
        first_hosts = self._sample_partners(first_guests)
        return_days = np.minimum(first_days + self.rng.integers(1, 8, trip_count), self.day_count - 1)

        guests = np.concatenate([first_guests, first_hosts])
        hosts = np.concatenate([first_hosts, first_guests])
        days = np.concatenate([first_days, return_days])
        visits = np.stack([guests, np.full(len(days), _VISITS), hosts, days])
        hostings = np.stack([hosts, np.full(len(days), _HOSTS), guests, days])
        return np.concatenate([visits, hostings], axis=1)[:, :fact_count]

    def _sample_partners(self, subjects: IntArray) -> IntArray:
        """Return a random other entity for each of `subjects`."""
        return (subjects + self.rng.integers(1, self.entity_count, subjects.shape)) % self.entity_count


def _convert_days(days: IntArray) -> IntArray:
    """Convert days since the first to stamps."""
    return timestamps.from_seconds((_FIRST_DAY + days) * timestamps.SECONDS_PER_DAY)


def _generate_names(name_count: int) -> list[str]:
    combinations = (parts for length in count(1) for parts in product(*[_SYLLABLES] * length, _NAME_SUFFIXES))
    return sorted("".join(parts).title() for parts in islice(combinations, name_count))
