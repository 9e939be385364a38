"""The GPU part of KITTI's metric, which projects copy from one another and ONCE's metric shares."""
