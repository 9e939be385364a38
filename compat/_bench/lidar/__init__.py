"""LiDAR scans, and the networks that `demo` and `bench` run on them."""

# How many values a point of a scan may have.
MIN_COLUMNS, MAX_COLUMNS = 3, 16
