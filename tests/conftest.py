import os
from pathlib import Path

import pytest
import torch

# The tests run in two processes, and their tensors are tiny.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def shared_data():
    """Published trees, golden values and real logits, which are not ours to redistribute."""
    folder = Path(os.environ.get("BILT_MM_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the reference data: set BILT_MM_TEST_DATA")
    return folder
