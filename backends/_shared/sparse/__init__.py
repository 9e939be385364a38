"""What several backends share for sparse convolution and pooling."""
