import sys

import pytest

from tests.running import run


@pytest.mark.slow
def test_export_stays_the_public_function_after_the_subpackage_of_that_name_is_used():
    program = "import mindyolo, mindyolo.api; from mindyolo.export import backends; "
    run([sys.executable, "-c", program + "assert mindyolo.export is mindyolo.api.export"])
