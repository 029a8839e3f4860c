import warnings

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.nn import HeteroConv, SAGEConv

import tkgc
from tests.helpers import create_facts, create_intervals, list_rows
from tkgc.data.graphs.edges import EdgeLayout
from tkgc.data.time.timeline import Timeline

BACKENDS = pytest.mark.parametrize("backend", ["pyg", "dgl"])
EDGE_CASE_ROWS = [
    ("Łódź", "a.b__c", "b", "-0044-03-15", "19##", "train"),
    ("Łódź", "a.b__c", "b", "2014-03-05T10:30:00", "", "valid"),
    ("b", "forward", "b", "0000", "2014-03", "test"),
    ("b", "forward", "nan", "", "", "test"),
]
INTEGER_TIME_ROWS = [("a", "r", "b", -1, "train"), ("a", "r", "b", 24, "valid"), ("a", "q", "b", "", "test")]


@BACKENDS
@pytest.mark.parametrize(
    "create_data",
    [create_intervals, tkgc.demo, lambda: create_facts(*EDGE_CASE_ROWS), lambda: create_facts(*INTEGER_TIME_ROWS)],
)
def test_round_trip_keeps_facts_names_and_order(backend, create_data):
    facts = create_data()
    restored = tkgc.read(tkgc.load(facts, backend))
    assert restored.to_frame().equals(facts.to_frame())
    assert (restored.entities, restored.relations) == (facts.entities, facts.relations)


def create_typed_graph():
    graph = HeteroData()
    graph["person"].names, graph["city"].names = ["Paris", "Ann", "alone"], ["Paris"]
    graph["person"].num_nodes, graph["city"].num_nodes, graph["ghost"].num_nodes = 3, 1, 2
    with warnings.catch_warnings(action="ignore"):
        for edge_type, edge_index, years in [
            (("person", "lives in", "city"), [[0, 0, 1], [0, 0, 0]], [2001, 2005, 2003]),
            (("city", "lives in", "person"), [[0], [1]], [2002]),
            (("person", "haunts", "ghost"), [[], []], []),
        ]:
            graph[edge_type].edge_index, graph[edge_type].year = (
                torch.tensor(edge_index).long(),
                torch.tensor(years).long(),
            )
    return graph


@BACKENDS
def test_typed_graph_keeps_types_isolated_nodes_and_empty_relations(backend):
    original = create_typed_graph()
    restored = tkgc.load(tkgc.load(original, backend))
    assert {name: store.num_nodes for name, store in restored.node_items()} == {"person": 3, "city": 1, "ghost": 2}
    assert restored["person"].names == original["person"].names
    assert set(restored.edge_types) == set(original.edge_types)
    for edge_type in original.edge_types:
        assert restored[edge_type].edge_index.equal(original[edge_type].edge_index)
        assert restored[edge_type].year.equal(original[edge_type].year)


@pytest.mark.dgl
def test_typed_dgl_graph_with_integer_times():
    import dgl

    graph = dgl.heterograph({("user", "buys", "item"): ([0, 0], [1, 1])}, {"user": 2, "item": 2})
    graph.edata["time"] = torch.tensor([3, 1])
    facts = tkgc.read(graph, origin="2020-01-01", unit="day")
    assert list_rows(facts, split=False) == [
        ("user/0", "buys", "item/1", "2020-01-02"),
        ("user/0", "buys", "item/1", "2020-01-04"),
    ]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("month", [1, 13, 1], "not on the calendar"),
        ("day", [1], "one whole number for each edge"),
        ("train_mask", [True, False, True], "exactly one of"),
        ("edge_index", [[0, 0, 7], [0, 0, 0]], "does not have"),
    ],
)
def test_invalid_graph_is_refused(name, value, message):
    graph = create_typed_graph()
    graph["person", "lives in", "city"][name] = torch.tensor(value)
    with pytest.raises(tkgc.TkgcError, match=message):
        tkgc.read(graph)


@BACKENDS
def test_windows_and_snapshots(backend):
    facts = create_facts(
        ("a", "r", "b", "2000-01-05", "2000-02-10", "train"),
        ("a", "r", "c", "2000-04-30", "2000-04-30", "valid"),
        ("a", "r", "d", "2000-05-01", "", "test"),
    )

    def list_objects(graph):
        return "".join(row[2] for row in list_rows(tkgc.read(graph, split=(1, 0, 0))))

    assert list_objects(tkgc.load(facts, backend, since="2000-02", until="2000-04")) == "bc"
    assert list_objects(tkgc.load(facts, backend, since="2031")) == "d"
    counts = {
        label: graph.num_edges if backend == "pyg" else graph.num_edges()
        for label, graph in tkgc.snapshots(facts, backend, granularity="month")
    }
    assert counts == {"2000-01": 1, "2000-02": 1, "2000-03": 0, "2000-04": 1, "2000-05": 1}


@pytest.mark.dgl
@pytest.mark.pyg_layers
def test_pyg_layer_and_dgl_message_passing_agree(small):
    import dgl.function as fn

    pyg, dgl = tkgc.load(small), tkgc.load(small, "dgl")
    layers = {edge_type: SAGEConv(1, 1, aggr="sum", root_weight=False, bias=False) for edge_type in pyg.edge_types}
    for layer in layers.values():
        torch.nn.init.ones_(layer.lin_l.weight)
    features = torch.arange(20.0).unsqueeze(1)
    from_pyg = HeteroConv(layers)({"entity": features}, pyg.edge_index_dict)["entity"]
    dgl.ndata["x"] = features
    dgl.multi_update_all(dict.fromkeys(dgl.etypes, (fn.copy_u("x", "m"), fn.sum("m", "y"))), "sum")
    assert from_pyg.equal(dgl.ndata["y"])
    assert from_pyg.sum() == small.subject.sum()
    assert tkgc.node_names(dgl) == pyg["entity"].names


SOURCES, TARGETS, TIMES, TYPES = map(torch.tensor, ([0, 1, 2, 0], [1, 2, 0, 2], [5, 3, 4, 3], [10, 2, 10, 0]))


def create_single_type_graph(graph_class, **attributes):
    edge_index = torch.stack([SOURCES, TARGETS])
    if graph_class == "Data":
        return Data(edge_index=edge_index, time=TIMES, num_nodes=3, **attributes)
    if graph_class == "TemporalData":
        return TemporalData(src=SOURCES, dst=TARGETS, t=TIMES, msg=torch.zeros(4, 2), **attributes)
    if graph_class == "HeteroData":
        graph = HeteroData()
        graph["entity", "to", "entity"].update({"edge_index": edge_index, "time": TIMES, **attributes})
        return graph
    import dgl

    graph = dgl.graph((SOURCES, TARGETS))
    graph.edata.update({"time": TIMES, **attributes})
    return graph


@pytest.mark.parametrize("graph_class", ["Data", "TemporalData", "HeteroData", "dgl"])
@pytest.mark.parametrize("column", ["edge_type", "etype", "rel_type"])
def test_each_value_of_a_type_column_is_a_relation(graph_class, column):
    facts = tkgc.read(create_single_type_graph(graph_class, **{column: TYPES}))
    assert facts.entities == ["0", "1", "2"]
    assert facts.relations == ["0", "2", "10"]
    assert facts.relation.tolist() == [2, 1, 2, 0]
    assert facts.subject.tolist() == SOURCES.tolist()
    assert facts.start.tolist() == TIMES.tolist()


@pytest.mark.parametrize("graph_class", ["Data", "TemporalData", "dgl"])
def test_homogeneous_graph_without_types_has_one_relation(graph_class):
    facts = tkgc.read(create_single_type_graph(graph_class))
    assert facts.relations == ["related_to"]
    assert tkgc.read(create_single_type_graph(graph_class), relation_name="follows").relations == ["follows"]
    assert facts.object.tolist() == TARGETS.tolist()
    assert tkgc.load(facts).node_types == ["entity"]


@pytest.mark.parametrize("graph_class", ["Data", "TemporalData"])
def test_saved_homogeneous_pyg_graph_is_read(graph_class):
    graph = create_single_type_graph(graph_class, edge_type=TYPES)
    torch.save(graph, "graph.pt")
    assert list_rows(tkgc.read("graph.pt")) == list_rows(tkgc.read(graph))


def test_type_column_inside_one_of_several_relations_is_prefixed():
    graph = create_typed_graph()
    graph["person", "lives in", "city"].edge_type = ["rents", "owns", "rents"]
    graph["person", "haunts", "ghost"].edge_type = torch.zeros(0)
    assert tkgc.read(graph).relations == ["lives in/owns", "lives in/rents", "lives in", "haunts"]


def test_conflicting_type_columns_are_refused():
    with pytest.raises(tkgc.TkgcError, match="both `edge_type` and `etype`"):
        tkgc.read(create_single_type_graph("Data", edge_type=TYPES, etype=TYPES + 1))


def test_node_masks_of_a_homogeneous_graph_are_not_splits():
    graph = create_single_type_graph("Data", train_mask=torch.tensor([True, False, False]), names=["a", "b", "c"])
    facts = tkgc.read(graph)
    assert (len(facts), facts.entities) == (4, ["a", "b", "c"])


def test_to_homogeneous_keeps_relation_names_and_splits(small):
    facts = tkgc.read(tkgc.load(small).to_homogeneous())
    assert facts.relations == small.relations
    for column in ("subject", "relation", "object", "start", "split"):
        assert getattr(facts, column).tolist() == getattr(small, column).tolist()


def test_node_index_beyond_memory_is_refused():
    with pytest.raises(tkgc.TkgcError, match="number them from 0"):
        tkgc.read(TemporalData(src=SOURCES, dst=TARGETS + 10**15, t=TIMES))


@pytest.mark.parametrize(
    ("times", "timeline", "expected"),
    [
        (["1970-01-11", "1970-01-13"], Timeline("day"), [10, 12]),
        ([24, 72], Timeline("step", origin=0, stride=24), [1, 3]),
    ],
)
def test_given_timeline_sets_the_time_column(times, timeline, expected):
    facts = create_facts(("a", "r", "b", times[0], "train"), ("a", "r", "b", times[1], "valid"))
    (columns,) = EdgeLayout(facts, timeline=timeline).select().edges.values()
    assert columns["time"].tolist() == expected


@pytest.mark.parametrize(
    "times", [[1395705600, 1395792000], [1395705600000, 1395792000000], [1395705600.25, 1395792000.5]]
)
def test_unix_times_are_dates(times):
    graph = TemporalData(src=SOURCES[:2], dst=TARGETS[:2], t=torch.from_numpy(np.array(times)))
    assert tkgc.read(graph).to_frame()["time"].tolist() == ["2014-03-25", "2014-03-26"]


def test_steps_in_the_range_of_unix_times_stay_steps_through_our_own_graph():
    facts = tkgc.read(TemporalData(src=SOURCES, dst=TARGETS, t=TIMES + 1_400_000_000), unit="step")
    assert tkgc.read(tkgc.load(facts)).start.tolist() == (TIMES + 1_400_000_000).tolist()


def test_fractional_steps_are_refused():
    with pytest.raises(tkgc.TkgcError, match="whole number"):
        tkgc.read(TemporalData(src=SOURCES, dst=TARGETS, t=TIMES / 2))
