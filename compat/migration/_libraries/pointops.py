"""The manifest of Pointcept's pointops. Other projects' packages of that name have other APIs."""

from compat.migration._libraries import Manifest

MANIFEST = Manifest(
    name="pointops",
    modules=["pointops"],
    source_signs=["functions/query.py", "src/random_ball_query"],
    ops={
        "shell_query": "*BallQuery *ball_query ball_query_and_group",
        "stacked_furthest_point_sample": "FarthestPointSampling farthest_point_sampling",
        "stacked_knn": "KNNQuery knn_query knn_query_and_group query_and_group "
        "Interpolation interpolation interpolation2",
    },
    dependents=["pointcept"],
)
