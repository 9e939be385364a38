"""mx_driving's sparse tensor, convolutions and containers."""
