"""MapTR's own compiled extension, over our ops."""
