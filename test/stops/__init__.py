"""The table of stops, which integration/test_stops.py runs. Each row is a story in two halves.

The first provokes the stop, on a primary whose commits wait for pmwal, and yields. It is then sent
the problem's text, and the second half does what that advises.
"""

from . import pushes, starts, stream
from .table import STOPS

__all__ = ["STOPS", "pushes", "starts", "stream"]
