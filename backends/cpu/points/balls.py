"""Pointcept's ball queries in C++."""

from compat.backends._shared.points.balls import compiled_ball_lists, compiled_shell_query
from compat.backends.cpu import backend

backend.kernel("ball_lists")(compiled_ball_lists)
backend.kernel("shell_query")(compiled_shell_query)
