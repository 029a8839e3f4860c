import os
import subprocess
import sys
from pathlib import Path

import pytest

import tkgc


def run_program(*arguments, encoding):
    environment = os.environ | {"PYTHONIOENCODING": encoding, "PYTHONPATH": str(Path(tkgc.__file__).parent.parent)}
    return subprocess.run([sys.executable, "-m", "tkgc", *arguments], capture_output=True, env=environment)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_is_utf8_whatever_the_encoding_of_the_pipe(encoding):
    process = run_program("convert", "demo:facts=100", "Erdoğan.csv", encoding=encoding)
    assert process.returncode == 0
    assert "Erdoğan.csv" in process.stdout.decode("utf-8")
    assert "Erdoğan" in run_program("list", "Erdoğan", encoding=encoding).stderr.decode("utf-8")
