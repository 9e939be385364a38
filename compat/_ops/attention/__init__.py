"""The definitions of the ops for attention."""
