import pytest

from mindyolo.runtime.ms import ms


@pytest.fixture(autouse=True, scope="session")
def _one_operator_at_a_time():
    """On few cores, eager calls are many times quicker so."""
    ms.runtime.launch_blocking()
