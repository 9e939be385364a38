"""The path of cumm's compiled module, by which a pickled spconv layer names its activation."""
