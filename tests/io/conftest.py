import io

import pytest

import bayesreg as br


@pytest.fixture
def read():
    """`read_table` on the text of a file."""
    return lambda text, /, **options: br.read_table(io.BytesIO(text.encode()), **options)
