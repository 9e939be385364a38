"""The definitions of the ops for box overlaps and suppression."""
