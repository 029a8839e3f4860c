"""Each model's score for one fact, written straight from its definition, sharing no code with the library."""

import math

import numpy as np


def to_array(tensor):
    return tensor.detach().numpy()


def get_row(table, index):
    return to_array(table.weight[index])


def to_complex(values):
    return values[0::2] + 1j * values[1::2]


def compute_trilinear(subject, relation, object_):
    return (to_complex(subject) * relation * to_complex(object_).conj()).sum().real


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def compute_distance(difference, norm):
    return {"l1": abs(difference).sum(), "l2": np.linalg.norm(difference), "squared": (difference**2).sum()}[norm]


def split_components(values):
    first, second = np.split(to_complex(values), 2)
    return np.array([first.real, first.imag, second.real, second.imag])


def multiply_quaternions(a, b):
    return np.array([
        a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
        a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
        a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
        a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0],
    ])  # fmt: skip


def to_multivector(values):
    scalar, bivector, first, minus_second = split_components(values)
    return np.array([scalar, first, -minus_second, bivector])


def multiply_multivectors(a, b):
    return np.array([
        a[0] * b[0] + a[1] * b[1] + a[2] * b[2] - a[3] * b[3],
        a[0] * b[1] + a[1] * b[0] - a[2] * b[3] + a[3] * b[2],
        a[0] * b[2] + a[2] * b[0] + a[1] * b[3] - a[3] * b[1],
        a[0] * b[3] + a[3] * b[0] + a[1] * b[2] - a[2] * b[1],
    ])  # fmt: skip


def apply_batch_norm(values, norm):
    return (values - to_array(norm.running_mean)) / np.sqrt(to_array(norm.running_var) + norm.eps) * to_array(
        norm.weight
    ) + to_array(norm.bias)


def complex_(model, graph, s, r, o, t):
    return compute_trilinear(
        get_row(model.entities, s), to_complex(get_row(model.relations, r)), get_row(model.entities, o)
    )


def tcomplex(model, graph, s, r, o, t):
    return compute_trilinear(
        get_row(model.entities, s),
        to_complex(get_row(model.relations, r)) * to_complex(get_row(model.times, t)),
        get_row(model.entities, o),
    )


def tntcomplex(model, graph, s, r, o, t):
    w = to_complex(get_row(model.relations, r)) * to_complex(get_row(model.times, t)) + to_complex(
        get_row(model.static_relations, r)
    )
    return compute_trilinear(get_row(model.entities, s), w, get_row(model.entities, o))


def teast(model, graph, s, r, o, t):
    p = to_complex(get_row(model.phases, t))
    phase = np.sin(abs(p.real)) + 1j * np.sin(abs(p.imag))
    w = math.pi * to_complex(get_row(model.relations, r)) * to_complex(get_row(model.times, t)) + (1 + 1j) * phase
    return compute_trilinear(get_row(model.entities, s), w, get_row(model.entities, o))


def chronor(model, graph, s, r, o, t):
    w = to_complex(np.concatenate([get_row(model.relations, r), get_row(model.times, t)])) * to_complex(
        get_row(model.static_relations, r)
    )
    return compute_trilinear(get_row(model.entities, s), w, get_row(model.entities, o))


def ttranse(model, graph, s, r, o, t):
    return -compute_distance(
        get_row(model.entities, s) + get_row(model.relations, r) + get_row(model.times, t) - get_row(model.entities, o),
        model.norm,
    )


def hyte(model, graph, s, r, o, t):
    x, w = (
        get_row(model.entities, s) + get_row(model.relations, r) - get_row(model.entities, o),
        get_row(model.times, t),
    )
    return -compute_distance(x - (w @ x) * w / (w @ w), model.norm)


def ta_distmult(model, graph, s, r, o, t):
    year, month, day = graph.dates[t].tolist()
    tokens = [*map(int, f"{abs(year):04}"), 10 + month, *(23 + int(digit) for digit in f"{day:02}")]
    state = cell = np.zeros_like(get_row(model.relations, r))
    for x in [get_row(model.relations, r), *(get_row(model.tokens, token) for token in tokens)]:
        gates = (
            to_array(model.from_input.weight) @ x
            + to_array(model.from_input.bias)
            + to_array(model.from_state.weight) @ state
        )
        input_gate, forget_gate, output_gate, update = np.split(gates, 4)
        cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * update
        state = sigmoid(output_gate) * cell
    return (get_row(model.entities, s) * state * get_row(model.entities, o)).sum()


def de_simple(model, graph, s, r, o, t):
    date = graph.dates[t].numpy() - [int(graph.dates[0, 0]), 0, 0]

    def split_roles(static, timed):
        return np.concatenate([static.reshape(2, -1), timed.reshape(2, -1)], axis=1)

    def embed_entity(index):
        static, sinusoids = np.split(get_row(model.entities, index), [model.static_width])
        sinusoids = zip(date, sinusoids.reshape(3, 3, -1), strict=True)
        return split_roles(static, sum(a * np.sin(u * omega + phi) for u, (a, omega, phi) in sinusoids))

    (s_head, s_tail), (o_head, o_tail) = embed_entity(s), embed_entity(o)
    inverse, forward = split_roles(*np.split(get_row(model.relations, r), [model.static_width]))
    return ((s_head * forward * o_tail).sum() + (o_head * inverse * s_tail).sum()) / 2


def atise(model, graph, s, r, o, t):
    time = float(graph.steps[t] - graph.steps[0]) / float(graph.steps[-1] - graph.steps[0])

    def compute_gaussian(values):
        x, w, beta, omega, v = np.split(values, 5)
        mean = x + time * w + beta * np.sin(2 * math.pi * time * omega)
        return mean, model.least_variance * (1 + 99 * sigmoid(v))

    def compute_divergence(mean, variance, other_mean, other_variance):
        ratio = variance / other_variance
        return (ratio + (mean - other_mean) ** 2 / other_variance - 1 - np.log(ratio)).sum() / 2

    (mu_s, v_s), (mu_o, v_o) = (
        compute_gaussian(get_row(model.entities, s)),
        compute_gaussian(get_row(model.entities, o)),
    )
    pair, relation = (mu_s - mu_o, v_s + v_o), compute_gaussian(get_row(model.relations, r))
    return -(compute_divergence(*pair, *relation) + compute_divergence(*relation, *pair)) / 2


def tero(model, graph, s, r, o, t):
    u = np.exp(1j * get_row(model.times, t))
    z = (
        to_complex(get_row(model.entities, s)) * u
        + to_complex(get_row(model.relations, r))
        - (to_complex(get_row(model.entities, o)) * u).conj()
    )
    return -(abs(z.real) + abs(z.imag)).sum()


def telm(model, graph, s, r, o, t):
    q = multiply_multivectors(
        multiply_multivectors(to_multivector(get_row(model.entities, s)), to_multivector(get_row(model.relations, r))),
        to_multivector(get_row(model.times, t)),
    )
    return (q * to_multivector(get_row(model.entities, o))).sum(1) @ [1, -1, -1, 1]


def boxte(model, graph, s, r, o, t):
    (p_s, b_s), (p_o, b_o) = np.split(get_row(model.entities, s), 2), np.split(get_row(model.entities, o), 2)
    bump, total = get_row(model.mixtures, r) @ get_row(model.times, t).reshape(-1, model.dim), 0
    # The second half of a subject's row is its bump, so it moves the object's point.
    for side, x in enumerate([np.tanh(p_s + b_o + bump), np.tanh(p_o + b_s + bump)]):
        centre, shape = np.split(get_row(model.centres, r), 2)[side], abs(np.split(get_row(model.shapes, r), 2)[side])
        size = get_row(model.sizes, r)[side]
        half = (1 + size if size > 0 else np.exp(size)) * shape / np.exp(np.log(shape + 1e-8).mean())
        low, high = np.tanh(centre - half), np.tanh(centre + half)
        a, width = abs(x - (low + high) / 2), high - low + 1
        outside = a * width - (width - 1) * (width - 1 / width) / 2
        total += np.linalg.norm(np.where((low <= x) & (x <= high), a / width, outside))
    return -model.sharpness * total


def rotateqvs(model, graph, s, r, o, t):
    flip, tau = np.array([[1], [-1], [-1], [-1]]), split_components(get_row(model.times, t))
    tau = tau / np.linalg.norm(tau, axis=0)
    s_t, o_t = (
        multiply_quaternions(multiply_quaternions(tau, split_components(get_row(model.entities, e))), flip * tau)
        for e in (s, o)
    )
    return -compute_distance(s_t + split_components(get_row(model.relations, r)) - flip * o_t, model.norm)


def tuckertnt(model, graph, s, r, o, t):
    w = get_row(model.relations, r) * get_row(model.times, t) + get_row(model.static_relations, r)
    core = to_array(model.core).reshape(len(w), len(w), len(w))
    query = np.einsum("kij,i,j->k", core, w, apply_batch_norm(get_row(model.entities, s), model.subject_norm))
    return apply_batch_norm(query, model.query_norm) @ get_row(model.entities, o)


def bdme_like(model, graph, s, r, o, t):
    timed = multiply_multivectors(to_multivector(get_row(model.relations, r)), to_multivector(get_row(model.times, t)))
    w = np.array([timed[0], timed[3], timed[1], -timed[2]]) + split_components(get_row(model.static_relations, r))
    cores = np.array([4 * core / np.linalg.norm(core) for core in to_array(model.cores)]).reshape(-1, 4, 4, 4)
    factors = (
        components.reshape(4, len(cores), -1)
        for components in (
            split_components(get_row(model.entities, s)),
            w,
            split_components(get_row(model.entities, o)),
        )
    )
    return np.einsum("bijk,ibn,jbn,kbn->", cores, *factors) + get_row(model.entity_bias, o)[0]


def tcompounde(model, graph, s, r, o, t):
    (a, b), (u, v) = np.split(get_row(model.relations, r), 2), np.split(get_row(model.times, t), 2)
    return ((get_row(model.entities, s) + math.pi * b) * (math.pi * a + u) * v * get_row(model.entities, o)).sum()


def timeplex(model, graph, s, r, o, t):
    subject, object_, tau = (
        to_complex(get_row(model.entities, s)),
        to_complex(get_row(model.entities, o)),
        to_complex(get_row(model.times, t)),
    )
    tau = tau.real / np.linalg.norm(tau.real) + 1j * tau.imag / np.linalg.norm(tau.imag)
    relation, r_s, r_o = np.split(to_complex(get_row(model.relations, r)), 3)
    terms = subject * relation + 5 * tau * r_o + model.entity_time_weight * subject * tau
    score = (terms * object_.conj() + 5 * subject * r_s * tau.conj()).sum().real
    if model.gadgets is None:
        return score
    steps = graph.steps.tolist()
    facts = [(a, b, c, steps[first], steps[last]) for a, b, c, first, last in set(map(tuple, graph.facts.tolist()))]
    score += model.gadgets.recurrence_weight * score_recurrence(model.gadgets.recurrence, facts, s, r, o, steps[t])
    reverse = (r + graph.relations // 2) % graph.relations
    sides = score_pair(model.gadgets.pair, facts, s, r, o, steps[t]) + score_pair(
        model.gadgets.pair, facts, o, reverse, s, steps[t]
    )
    return score + model.gadgets.pair_weight * sides


def compute_density(value, samples):
    mean, variance = (np.mean(samples), max(np.var(samples), 0.01)) if len(samples) else (0, 0.01)
    return math.exp(-((value - mean) ** 2) / (2 * variance))


def score_recurrence(term, facts, s, r, o, query_step):
    gaps = [
        abs(first - query_step)
        for *triple, first, last in facts
        if triple == [s, r, o] and not first <= query_step <= last
    ]
    if not gaps:
        return 0
    triples = {fact[:3] for fact in facts if fact[1] == r}
    repeats = [gap for triple in triples for gap in np.diff(sorted({f[3] for f in facts if f[:3] == triple}))]
    return float(term.scale[r]) * compute_density(min(gaps), repeats) + float(term.bias[r])


def score_pair(term, facts, s, r, o, query_step):
    other_facts = [f for f in facts if f[2] == o and not (f[:3] == (s, r, o) and f[3] <= query_step <= f[4])]
    relation_facts = [fact for fact in facts if fact[1] == r]
    samples = {
        other: [a[3] - b[3] for a in facts if a[1] == other for b in relation_facts if a[2] == b[2] and a != b]
        for other in {fact[1] for fact in other_facts}
    }
    values = [
        bool(samples[f[1]]) * compute_density(f[3] - query_step, samples[f[1]]) + float(term.bias[f[1], r])
        for f in other_facts
    ]
    return np.average(values, weights=[math.exp(term.attention[f[1], r]) for f in other_facts]) if other_facts else 0
