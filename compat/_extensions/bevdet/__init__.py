"""The compiled extension of BEVDet, which MapTR and the occupancy models have copied."""
