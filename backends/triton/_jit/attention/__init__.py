"""The Triton programs for attention."""
