"""The definitions of the ops for dense convolutions."""
