import pytest

from bayesreg.builders import coordinates


@pytest.fixture(autouse=True)
def few_coupled_weights(monkeypatch):
    """Small wide designs then take the coordinates that are meant for hundreds of columns."""
    monkeypatch.setattr(coordinates, "MOST_COUPLED", 10)
