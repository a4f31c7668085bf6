import sys
from pathlib import Path

# The scripts import their kit as a neighbour, as they do when run as commands.
sys.path.insert(0, str(Path(__file__).parents[2] / "analyses"))
