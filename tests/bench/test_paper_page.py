"""docs/paper.md, followed as its reader would."""

import json
import re
import shlex
import sys
from pathlib import Path

import tkgc
from tests.helpers import write_file

PAGE = (Path(__file__).parents[2] / "docs/paper.md").read_text("utf-8")


def test_the_page_leads_from_a_model_to_tables_and_figures(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name, content in re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", PAGE, re.DOTALL):
        write_file(name, content)
    (commands,) = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    assert [cli(*shlex.split(command)[1:])[0] for command in commands.splitlines()] == [0, 0]

    main_table, ablation_table, *other_files = (Path("runs/paper", name) for name in re.findall(r"\| `(.+?)` \|", PAGE))
    assert len(other_files) == 4
    assert all(path.stat().st_size for path in other_files)
    assert re.findall(r"^(\w+) & .*\\pm", main_table.read_text(), re.MULTILINE) == [
        "ComplEx",
        "TComplEx",
        "SeasonalMult",
    ]
    assert "4 trials for each model" in main_table.read_text()
    assert "without steps & " in ablation_table.read_text()

    for row in tkgc.load_results("runs/paper").rows.itertuples():
        chosen = json.loads(row.tuning)["settings"]
        assert "learning_rate" in chosen
        assert chosen.items() <= json.loads(row.settings).items()

    finish_times = {path: path.stat().st_mtime_ns for path in Path("runs/paper").glob("[rs]*/*/*")}
    assert cli(*shlex.split(commands.splitlines()[0])[1:])[0] == 0
    assert finish_times == {path: path.stat().st_mtime_ns for path in Path("runs/paper").glob("[rs]*/*/*")}

    listing = cli("list", "seasonal:Seasonal")[1]
    assert "preset best: dim=256 epochs=50" in listing
    assert "l2 in [0.001, 1] (log)" in listing
