"""What several backends share for point clouds."""
