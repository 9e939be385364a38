"""What several backends share for whole feature maps."""
