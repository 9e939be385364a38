from torch import Tensor

from compat.backends._shared.points.stacked import sample_by_sample
from compat.backends.reference import backend
from compat.backends.reference.points.search import ball_query


@backend.kernel("stacked_ball_query")
def stacked_ball_query(
    xyz: Tensor,
    centres: Tensor,
    point_counts: Tensor,
    centre_counts: Tensor,
    min_radius: float,
    max_radius: float,
    count: int,
) -> Tensor:
    sizes = point_counts.tolist(), centre_counts.tolist()
    return sample_by_sample(ball_query, xyz, centres, *sizes, min_radius, max_radius, count)
