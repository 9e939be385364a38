"""Facts about torch, which custom layers read."""

import re

import torch

PYTORCH_VERSION = [int(part) for part in re.findall(r"\d+", torch.__version__)[:3]]
"""The three numbers of the installed torch's release."""
