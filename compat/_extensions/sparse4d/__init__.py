"""The compiled extension of Sparse4D, which SparseDrive has too, over our ops."""
