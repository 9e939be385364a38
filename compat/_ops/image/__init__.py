"""The definitions of the ops for whole feature maps."""
