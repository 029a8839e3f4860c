"""LTGQ's equations as they are printed, with no work shared between queries, on the model's own weights.

It is the oracle for outputs and gradients, and the baseline for speed.
"""

import math

import torch
from torch.nn import functional as F

from tkgc import Queries


def embed_date(model, graph, time):
    """Equation 1, for year, month and day."""
    parts, dates = model.date_parts, graph.dates[time]
    years = graph.dates[:, 0].unique()
    year = parts.calendar(torch.searchsorted(years, dates[:, 0].contiguous()))
    month = parts.calendar(len(years) + dates[:, 1])
    if parts.steps is None:
        day = parts.calendar(len(years) + 13 + dates[:, 2])
    else:
        day = (parts.neighbour_weights[time].unsqueeze(2) * parts.steps(parts.neighbours[time])).sum(1)
    return [model.lift_time(part) for part in (year, month, day)]


def compute_gate(gates, index, u, v, w):
    """Equations 3 to 5, for one H."""
    rows = slice(index * gates.output.shape[1], (index + 1) * gates.output.shape[1])
    left, right = (
        torch.cat([layer.weight[rows], layer.bias[rows, None]], 1) for layer in (gates.entity, gates.relation)
    )
    u, v = (F.pad(tensor, (0, 1), value=1) for tensor in (u, v))
    triaffine = ((u @ left.T) * (v @ right.T) * (w @ gates.time.weight[rows].T)) @ gates.output[index]
    return torch.sigmoid(gates.scale[index] * triaffine + gates.shift[index])


def compute_theta(fusion, e, r, tau):
    """Equations 6 to 10."""
    if fusion is None:
        return e.new_full((len(e), 3), 1 / 3)
    q = torch.zeros_like(e)
    for gates in fusion.layers:
        e_a, r_a, tau_a = (compute_gate(gates, index, e, r, tau) for index in range(3))
        if not fusion.dissemination:
            e, r, tau = e_a, r_a, tau_a
            break
        q = (e - q) * e_a + (r - q) * r_a + (tau - q) * tau_a
        e_d, r_d, tau_d = (compute_gate(gates, index, e, r, tau) for index in range(3, 6))
        e, r, tau = e + (q - e) * e_d, r + (q - r) * r_d, tau + (q - tau) * tau_d
    return torch.stack([e @ fusion.votes[0], r @ fusion.votes[1], tau @ fusion.votes[2]], 1).softmax(1)


def compute_kernels(mapping, parts):
    """Equation 11."""
    if hasattr(mapping, "kernels"):
        return [kernel.expand(len(parts[0]), -1) for kernel in mapping.kernels]
    state, kernels = torch.zeros_like(parts[0]), []
    for part in parts:
        state = torch.tanh(mapping.from_part(part) + mapping.from_state(state))
        kernels.append(mapping.to_kernels(state))
    return kernels


def apply_convolution(inputs, kernel, size):
    """Equation 12: a real 2-D convolution, over a grid whose rows run on into each other and wrap round."""
    batch, count = inputs.shape
    width = math.isqrt(count) | 1
    grid_rows, grid_columns = (torch.arange(length + size - 1) - size // 2 for length in (-(-count // width), width))
    grid = inputs[:, (grid_rows.unsqueeze(1) * width + grid_columns) % count]
    maps = F.conv2d(grid.unsqueeze(0), kernel.reshape(-1, 1, size, size), groups=batch)
    return maps.reshape(batch, kernel.shape[1] // size**2, -1)[:, :, :count]


def encode_queries(model, graph, queries):
    parts = embed_date(model, graph, queries.time)
    subject = model.entities(queries.subject)
    e, r = (
        model.lift_entity(subject[:, : model.relations.embedding_dim]),
        model.lift_relation(model.relations(queries.relation)),
    )
    tau = F.leaky_relu(model.to_time(torch.cat(parts, 1)))
    w_r = torch.cat([model.from_relation.weight, model.from_time.weight], 1)
    r_t = F.leaky_relu(F.linear(torch.cat([r, tau], 1), w_r, model.from_relation.bias))
    x = F.dropout(model.input_norm(torch.stack([e, r_t], 1)).mT.flatten(1), model.input_dropout, model.training)
    size = math.isqrt(len(model.convolution.shifts))
    weighted_kernels = zip(compute_theta(model.fusion, e, r, tau).T, compute_kernels(model.mapping, parts), strict=True)
    maps = sum(weight.view(-1, 1, 1) * apply_convolution(x, kernel, size) for weight, kernel in weighted_kernels)
    maps = F.dropout1d(model.convolution.norm(maps).relu(), model.convolution.dropout, model.training)
    query = model.hidden_norm(F.dropout(model.projection(maps.flatten(1)), model.hidden_dropout, model.training))
    query = query.relu() if model.output_relu else query
    if model.trilinear is not None:
        query = F.pad(query, (0, subject.shape[1] - query.shape[1])) + compute_trilinear(
            model.trilinear, subject, queries
        )
    return query


def compute_trilinear(term, subject, queries):
    rows = (subject, term.relations(queries.relation), term.times(queries.time), term.shifts(queries.time))
    s, relation, time, shift = (torch.complex(tensor[:, 0::2], tensor[:, 1::2]) for tensor in rows)
    return torch.view_as_real(3 * s * (relation * time + shift)).flatten(1)


def compute_scores(model, graph, queries):
    network = encode_queries(model, graph, queries) @ model.entities.weight.T + model.entity_bias.weight.T
    if model.apart is None:
        return network
    entities = model.apart.entities.weight
    term = compute_trilinear(model.apart.term, entities[queries.subject], queries) @ entities.T
    return network.lerp(term, model.trilinear_share)


def ltgq(model, graph, s, r, o, t):
    return compute_scores(model, graph, Queries(*torch.tensor([[s], [r], [t]])))[0, o]
