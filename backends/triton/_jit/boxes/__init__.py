"""The Triton programs for box overlaps and suppression."""
