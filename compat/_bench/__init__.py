"""The workloads, models and timing behind `compat demo`, `bench` and `verify`."""
