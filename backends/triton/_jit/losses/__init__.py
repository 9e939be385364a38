"""The Triton programs for losses."""
