"""The definitions of the ops for losses."""
