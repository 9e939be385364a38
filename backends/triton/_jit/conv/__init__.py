"""The Triton programs for dense convolutions."""
