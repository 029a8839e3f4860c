"""The vocabulary of headers: which names suggest which role. Patterns match normalized headers."""

import re
from collections.abc import Sequence

TRIPLE_ROLES = ("subject", "relation", "object")
ENTITY_ROLES = ("subject", "object")
# For each time role, the roles of its month and its day, where they have columns of their own.
DATE_PART_ROLES = {
    "year": ("month", "day"),
    "start": ("start_month", "start_day"),
    "end": ("end_month", "end_day"),
}
ROLES = (
    *TRIPLE_ROLES,
    *("time", "start", "end", "year", "split"),
    *(part for parts in DATE_PART_ROLES.values() for part in parts),
    *("subject_id", "object_id", "subject_type", "object_type"),
)
SPLIT_CODES = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("valid", "val", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}

AGENT_NOUNS = "user|customer|member|student|patient|author|person|employee|player|reviewer"
ITEM_NOUNS = (
    "item|product|movie|film|page|article|book|song|track|album|artist|video|game|post|paper|course|drug|disease"
    "|business|company|repo|project|venue|location|group|team|tag|subreddit"
)
# Pairs of stems for the subject and the object, the plainest first.
ENTITY_STEMS = (
    ("subject|subj|sub", "object|obj"),
    ("head", "tail"),
    ("source|src", "target|destination|dest|dst|tgt"),
    ("(?:node|entity|actor)1", "(?:node|entity|actor)2"),
    ("s", "o"),
    ("h", "t"),
    ("u", "v|i"),
    ("from", "to"),
    ("sender", "receiver|recipient"),
    ("user|customer", "item|product|movie"),
)
# The pairs at these first indices mean nothing but the subject and the object.
PLAIN_STEM_COUNT = 2

_QUALIFIER = "(?:valid|effective|active|date|time|year|period)?"
_START = f"{_QUALIFIER}(?:start|started|begin|began|since|from)"
_END = f"{_QUALIFIER}(?:end|ended|until|till|to|thru|through|stop|finish|expiry|expires|expiration)"
_TIME_WORD_PATTERN = "(?<!candi)(?<!man)date|time|year|expir|created|modified"
_TIME_SUFFIXES = ("", "date", "datetime|timestamp|ts|at|on", "time", "year|yr")


def _add_suffixes(stems: Sequence[str], suffixes: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"(?:{stem})(?:{suffix})" for stem in stems for suffix in suffixes)


# The patterns of each other role, the plainest first. Two headers that match the same pattern are ambiguous.
ROLE_PATTERNS = {
    "relation": (
        *_add_suffixes(
            ["relation", "predicate", "relationship", "rel", "pred", "property", "r", "p"],
            ["", "name", "label", "type", "id"],
        ),
        *_add_suffixes(["eventtype|edgetype|etype|edgelabel", "action|verb|interaction|event"], ["", "name", "id"]),
        "label|type",
    ),
    "time": (
        "date",
        "datetime",
        "timestamp",
        "time",
        "eventdate|eventtime",
        "ts|unixts|unixtime",
        "t",
        "timeid|dateid",
    ),
    "start": (*_add_suffixes([_START], _TIME_SUFFIXES), "styear"),
    "end": _add_suffixes([_END], _TIME_SUFFIXES),
    "year": ("year",),
    "month": ("month",),
    "day": ("day",),
    "start_month": (f"(?:{_START}|st)month|month(?:start|from)",),
    "start_day": (f"(?:{_START}|st)day|day(?:start|from)",),
    "end_month": (f"{_END}month|month(?:end|to)",),
    "end_day": (f"{_END}day|day(?:end|to)",),
    "split": ("split", "set", "subset", "partition"),
}
_ANY_ROLE_PATTERNS = (
    *("|".join(patterns) for patterns in ROLE_PATTERNS.values()),
    *(f"(?:{'|'.join(stems)})(?:entity|node)?(?:name|label|id)?" for stems in zip(*ENTITY_STEMS, strict=True)),
)


def normalize_header(header: str) -> str:
    """Ignore letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", header[:200].casefold())


def split_header(header: str) -> list[str]:
    """Return the lowercase words of `user_id`, `userId` or `User ID`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold())


def find_headers(keys: Sequence[str], pattern: str) -> list[int]:
    """Return the indices of the normalized headers that match `pattern`."""
    compiled = re.compile(pattern)
    return [index for index, key in enumerate(keys) if compiled.fullmatch(key)]


def count_recognized_roles(row: Sequence[str]) -> int:
    """Return how many roles the cells of `row` could name, each cell counting once."""
    keys = [key for key in map(normalize_header, row) if not key.isdigit()]
    matches = [find_headers(keys, pattern) for pattern in _ANY_ROLE_PATTERNS]
    return len({indices[0] for indices in matches if indices})


def suggests_time(header: str) -> bool:
    """Whether a header that has no role names a time, as `created_at` and `birth year` do."""
    words = split_header(header)
    return bool(re.search(_TIME_WORD_PATTERN, " ".join(words))) or words[-1:] in (["at"], ["on"], ["ts"])
