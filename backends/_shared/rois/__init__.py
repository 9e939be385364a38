"""What several backends share for regions of interest."""
