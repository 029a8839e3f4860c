import numpy as np
import pytest

import tkgc
from tests.helpers import create_facts, list_rows, write_file
from tkgc.data.splits import is_chronological


def test_name_maps_keep_their_ids_and_unused_entities():
    write_file("d/train.txt", "0\t1\t2\t0\n2\t0\t0\t24\n")
    write_file("d/dev.txt", "0\t0\t2\t48\n")
    write_file("d/entity2id.txt", "4\nb, c\t2\tspare\nz\t0\nlonely\t1\na\t3\n")
    write_file("d/relation2id.txt", "likes\t1\nvisits\t0\n")
    facts = tkgc.read("d")
    assert facts.entities == ["z", "lonely", "b, c", "a"]
    assert list_rows(facts)[1:] == [("z", "likes", "b, c", "0", "train"), ("z", "visits", "b, c", "48", "valid")]
    write_file("d/test.txt", "0\t0\t2\t48\n0\t0\t9\t48\n")
    with pytest.raises(tkgc.TkgcError, match=r"test.txt, line 2: id '9'"):
        tkgc.read("d")


@pytest.mark.parametrize(
    ("files", "message"), [(["facts.txt"], "no train file"), (["train.txt", "train.csv"], "two train")]
)
def test_ambiguous_directories_are_refused(files, message):
    for file in files:
        write_file(f"d/{file}", "a\tr\tb\t1\n")
    with pytest.raises(tkgc.TkgcError, match=message):
        tkgc.read("d")


@pytest.mark.parametrize("chronological", [False, True])
def test_generated_splits_have_their_shares_and_keep_duplicates_together(chronological):
    frame = tkgc.demo().to_frame().drop(columns="split")
    facts = tkgc.read(frame.iloc[np.tile(np.arange(len(frame)), 2)], split=(70, 20, 10), chronological=chronological)
    assert np.array(list(facts.sizes.values())) / len(facts) == pytest.approx([0.7, 0.2, 0.1], abs=0.01)
    assert tkgc.inspect(facts)["also_in_train"] == {"valid": 0, "test": 0}
    is_ordered = (
        facts.get_split("train").start.max()
        < facts.get_split("valid").start.min()
        <= facts.get_split("test").start.min()
    )
    assert is_ordered == chronological


def test_the_split_seed_decides_the_split(small):
    first, again, other = (tkgc.read(small, split=(8, 1, 1), split_seed=seed).fingerprint for seed in (1, 1, 2))
    assert first == again != other


def test_validation_comes_out_of_train_never_test(small):
    facts = tkgc.read(small.to_frame().query("split != 'valid'"))
    assert list_rows(facts.get_split("test")) == list_rows(small.get_split("test"))
    assert facts.sizes["valid"] == pytest.approx(small.sizes["train"] / 10, abs=3)


def test_inspect_counts_duplicates_and_unseen_values():
    lines = ["a,r,b,1,2,train", "a,r,b,1,2,train", "a,r,b,1,2,valid", "a,q,c,5,4,test", "a,r,b,1,,test"]
    summary = tkgc.inspect(write_file("x.csv", "\n".join(lines)))
    expected = {
        "duplicates": 2,
        "reversed_intervals": 1,
        "open_intervals": 1,
        "timestamps": 4,
        "also_in_train": {"valid": 1, "test": 0},
        **dict.fromkeys(["with_unseen_entity", "with_unseen_relation", "with_unseen_time"], {"valid": 0, "test": 1}),  # noqa: RUF024
    }
    assert {key: summary[key] for key in expected} == expected


def test_the_demo_is_seeded_and_scales():
    assert tkgc.read("demo").fingerprint == tkgc.demo().fingerprint != tkgc.demo(seed=1).fingerprint
    large = tkgc.read("demo:entities=3000:facts=20001")
    assert (len(set(large.entities)), len(large)) == (3000, 20001)


def test_options_given_as_text_are_converted(small):
    assert tkgc.read(small, chronological="false").fingerprint == small.fingerprint


def test_a_bad_origin_is_not_attributed_to_a_line(small):
    tkgc.convert(small, "ids", to="ids")
    with pytest.raises(tkgc.TkgcError, match=r"^origin 'soon' is not a date"):
        tkgc.read("ids", origin="soon", unit="day")


@pytest.mark.parametrize("time_map", ["id,week\n0,2030-01-06\n1,2030-01-13\n", "2030-01-06\t0\n2030-01-13\t1\n"])
def test_a_time_map_gives_dates_and_other_files_are_reported(time_map, caplog):
    write_file("d/train.txt", "a\tr\tb\t0\n")
    write_file("d/valid.txt", "b\tr\ta\t1\n")
    write_file("d/time2id.txt", time_map)
    write_file("d/static_edges.csv", "a,r,b\n")
    write_file("d/README.md", "")
    assert [row[3] for row in list_rows(tkgc.read("d"))] == ["2030-01-06", "2030-01-13"]
    assert caplog.messages == ["d: these files are not read: static_edges.csv"]


def test_na_values_for_times_spare_the_ids_of_a_name_map():
    write_file("d/train.txt", "0\t0\t1\t0\t1990\n1\t0\t0\t1985\t3000\n")
    write_file("d/valid.txt", "0\t0\t1\t1991\t1995\n")
    write_file("d/entity2id.txt", "a\t0\nb\t1\n")
    summary = tkgc.inspect("d", na_values=[0, 3000])
    assert (summary["closed_intervals"], summary["open_intervals"]) == (1, 2)


def test_split_at_two_dates(small, cli):
    facts = tkgc.read(small, split=("2020-02-01", "2020-02-15"))
    times = facts.to_frame().astype(str).groupby("split")["time"]
    assert times.min().to_dict() == {"train": "2020-01-01", "valid": "2020-02-01", "test": "2020-02-15"}
    assert times.max().to_dict() == {"train": "2020-01-31", "valid": "2020-02-14", "test": "2020-02-29"}
    assert is_chronological(facts)
    assert cli("inspect", "demo", "--split", "2020-10,2020-12")[0] == 0


@pytest.mark.parametrize(
    ("cutoffs", "message"),
    [("2020-02,2020-01", "do not ascend"), ("2019,2020", "no fact before"), ("2021,2022", "no fact from")],
)
def test_bad_cutoffs(small, cutoffs, message):
    with pytest.raises(tkgc.TkgcError, match=message):
        tkgc.read(small, split=cutoffs)


def test_a_window_equals_a_file_of_only_its_rows(small):
    frame = small.to_frame().drop(columns="split").astype(str)
    expected = tkgc.read(frame[frame["time"].between("2020-02-01", "2020-02-03")], chronological=True)
    actual = tkgc.read(frame, since="2020-02", until="2020-02-03", chronological=True)
    assert (actual.fingerprint, actual.entities) == (expected.fingerprint, expected.entities)
    with pytest.raises(tkgc.TkgcError, match="no dated fact since 2030"):
        tkgc.read(frame, since=2030)


def test_undated_facts_do_not_hide_a_chronological_split():
    times_and_splits = [("2001", "train"), ("2002", "train"), ("2003", "valid"), ("", "valid"), ("", "train")]
    assert is_chronological(create_facts(*[("a", "r", "b", *row) for row in times_and_splits]))


def test_a_chronological_split_without_held_out_facts_is_chronological(small):
    facts = tkgc.read(small, split=(100, 0, 0), chronological=True)
    assert is_chronological(tkgc.read(facts))
    assert not is_chronological(tkgc.read(facts, split=(100, 0, 0)))


def test_inspect_fits_the_granularity_on_train():
    days = np.datetime64("2000-01-01", "D") + np.arange(5500).astype("m8[D]")
    facts = create_facts(
        *[("a", "r", "b", str(day), "train" if index < 4500 else "valid") for index, day in enumerate(days)]
    )
    assert tkgc.inspect(facts)["granularity"] == "day"
