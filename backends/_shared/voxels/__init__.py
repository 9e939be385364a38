"""What several backends share for voxels."""
