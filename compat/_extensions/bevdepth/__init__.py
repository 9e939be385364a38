"""The compiled extensions of BEVDepth."""
