"""LiDAR scans, and the networks that `demo` and `bench` run on them."""
