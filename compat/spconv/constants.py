"""Switches that downstream projects set. They change nothing here."""

SPCONV_USE_DIRECT_TABLE = True
