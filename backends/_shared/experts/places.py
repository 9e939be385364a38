"""The table that says to which row of the sorted tokens each of a token's choices goes."""

# A choice that goes to no row. Any entry past the last row means the same.
NOWHERE = 2**31 - 1
