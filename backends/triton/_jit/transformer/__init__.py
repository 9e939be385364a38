"""The Triton programs for a transformer's layers."""
