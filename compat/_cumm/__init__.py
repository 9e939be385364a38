"""The part of cumm that spconv's users import."""
