"""The Triton programs for the SDE step."""
