"""echo for one query, from plain lists: the facts that answer it are deleted, and everything is scanned."""

import math
from collections import defaultdict

import torch

from tkgc.data.time.timeline import UNDATED


def compute_gap_bucket(gap):
    size = min(abs(gap), 8192)
    return 28 + int(math.copysign(size if size <= 8 else 8 + math.ceil(2 * math.log2(size / 8)), gap))


def compress_sums(sums):
    return 0.3 * torch.log(1 + 100 * sums)


def encode_counts(*counts):
    return torch.tensor([math.log(1 + count) / 2 for count in counts], dtype=torch.float64)


def select_top(values, limit):
    return sorted(sorted(values, key=lambda entity: (-round(256 * float(values[entity])), entity))[:limit])


def list_visible_facts(graph, subject, relation, first, last, is_interval):
    steps = [-UNDATED // 2 if step == UNDATED else step for step in graph.steps.tolist()]
    facts = [(s, r, o, steps[a], steps[b]) for s, r, o, a, b in graph.facts.tolist()]
    first, last, reverse = steps[first], steps[last], (relation + graph.relations // 2) % graph.relations

    def is_answer(s, r, o, a, b):
        matches_time = (a, b) == (first, last) if is_interval else a <= first <= b
        return matches_time and ((s, r) == (subject, relation) or (o, r) == (subject, reverse))

    facts = [fact for fact in facts if not is_answer(*fact) and not (graph.forecasts and fact[3] >= first)]
    return sorted(facts, key=lambda fact: (fact[3], fact[0], fact[2], fact[1], fact[4])), first, last


def compute_scores(echo, graph, subject, relation, first, last=None):
    facts, first, last = list_visible_facts(
        graph, subject, relation, first, first if last is None else last, last is not None
    )
    reverse, vector = (relation + graph.relations // 2) % graph.relations, echo.relations.weight[relation]

    def compute_weight(table, fact):
        scaled, (_, other, _, fact_start, fact_end) = vector / len(vector) ** 0.5, fact
        fact_end = min(fact_end, first - 1) if graph.forecasts else fact_end
        kind = {relation: 1, reverse: 2}.get(other, 0) if table.is_typed else 0
        gaps = [fact_start - first, fact_end - last, fact_end - first, fact_start - last][: len(table.timing)]
        columns = enumerate(57 * kind + compute_gap_bucket(gap) for gap in gaps)
        timings = (table.timing[g, :, 0, c] + 0.3 * table.timing_shift[g, :, :, c] @ scaled for g, c in columns)
        total = sum(12 * torch.tanh(timing / 12) for timing in timings)
        if table.is_typed:
            affinity = torch.einsum("d,hdk,hk->h", scaled, table.asked, table.found[..., other])
            total += 5 * torch.tanh((affinity + table.found_bias[:, 0, other]) / 5)
        return total.exp()

    def select_window(search, *pattern):
        matches = [
            fact
            for fact in facts
            if all(expected in (None, actual) for expected, actual in zip(pattern, fact, strict=False))
        ]
        size, middle = min(search.size, len(matches)), sum((fact[3] < first) + (fact[3] <= first) for fact in matches)
        start = min(max((middle - size) // 2, 0), len(matches) - size)
        return [(fact[2], compute_weight(search.weights, fact)) for fact in matches[start : start + size]], len(matches)

    def create_zeros(search):
        return torch.zeros(search.heads, dtype=torch.float64)

    def aggregate_neighbours(search, *lookups):
        sums = defaultdict(lambda: create_zeros(search))
        for gate, *pattern in lookups:
            for entity, own in select_window(search, *pattern)[0]:
                sums[entity] = sums[entity] + gate * own
        return search, dict(sums)

    def summarize_window(search, *pattern):
        weights, total = select_window(search, *pattern)
        return torch.cat([compress_sums(sum((own for _, own in weights), create_zeros(search))), encode_counts(total)])

    def stack_features(parts):
        entities = {entity for _, sums in parts for entity in sums}
        return {
            entity: torch.cat([sums.get(entity, create_zeros(search)) for search, sums in parts]) for entity in entities
        }

    degree = [encode_counts(sum(fact[0] == entity for fact in facts)) for entity in range(graph.entities)]
    found = [aggregate_neighbours(echo.own, (1, subject)), aggregate_neighbours(echo.habits, (1, subject, relation))]
    frontier = stack_features(found)
    for hop in echo.hops:
        strength = {entity: torch.log(sums.sum() + 1e-6) for entity, sums in frontier.items()}
        gates = {}
        for neighbour in select_top(
            {
                neighbour: -2047 if neighbour == subject else strength[neighbour] - degree[neighbour]
                for neighbour in frontier
            },
            hop.beam,
        ):
            gate_logits = hop.gate(torch.cat([compress_sums(frontier[neighbour]), degree[neighbour], vector])) / 2
            gates[neighbour] = (
                (gate_logits + strength[neighbour] / 2 - 0.8 * degree[neighbour] - 1).clamp_max(8).exp().chunk(2)
            )
        found.append(aggregate_neighbours(hop.onward, *((gate[0], neighbour) for neighbour, gate in gates.items())))
        found.append(
            aggregate_neighbours(hop.peers, *((gate[1], neighbour, relation) for neighbour, gate in gates.items()))
        )
        frontier = found[-2][1]
    found.append(aggregate_neighbours(echo.popular, (1, None, relation)))

    counts = encode_counts(select_window(echo.habits, subject, relation)[1], len(found[0][1]))
    query_features = torch.cat(
        [vector, summarize_window(echo.context, subject), counts, echo.lengths.weight[compute_gap_bucket(last - first)]]
    )
    to_first, to_second, slope, threshold = echo.of_query(query_features).split(echo.query_widths)
    result, features = torch.cat(degree) * (1 + 0.4 * slope), {}
    for o, sums in stack_features(found).items():
        inputs = torch.cat([compress_sums(sums), degree[o], torch.tensor([float(o == subject)])])
        features[o] = torch.cat([(echo.first_in(inputs) + to_first).relu(), inputs])
        result[o] += (echo.first_out(features[o]) - threshold)[0]
    shortlist = select_top({o: result[o] for o in features}, echo.shortlist)
    if shortlist:
        score_gaps, hidden = result[shortlist] - result[shortlist].max(), []
        for o, gap in zip(shortlist, score_gaps, strict=True):
            details = (
                summarize_window(echo.pair, subject, None, o),
                summarize_window(echo.activity, o),
                summarize_window(echo.role, o, reverse),
            )
            hidden.append((echo.second_in(torch.cat([features[o], 0.3 * gap[None], *details])) + to_second).relu())
        hidden = torch.stack(hidden)
        result[shortlist] += echo.second_out(hidden + echo.rivals(score_gaps.softmax(0) @ hidden))[:, 0]
    return result


def compute_echo_score(model, graph, subject, relation, object_, time):
    return compute_scores(model, graph, subject, relation, time)[object_]
