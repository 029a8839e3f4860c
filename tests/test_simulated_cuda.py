import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="test_cuda.py runs on the real GPU")
def test_the_cuda_tests_pass_on_a_simulated_device_after_an_offline_install():
    """A subprocess, because the simulation patches torch for the rest of its process."""
    subprocess.run([sys.executable, ROOT / "runners/launch/install_offline.py", "."], check=True)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.simulated_cuda", "tests/test_cuda.py"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-2000:]
    assert re.search(r"\d\d passed", result.stdout)
