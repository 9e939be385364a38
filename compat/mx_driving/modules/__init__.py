"""mx_driving's layers, and its sparse tensor."""
