"""The definitions of the ops for reductions over groups of rows."""
