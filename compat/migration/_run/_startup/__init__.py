"""This folder goes on PYTHONPATH, so that Python runs its `sitecustomize` as it starts."""
