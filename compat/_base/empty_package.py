"""An empty package, which stands for mmcv where none is installed, so that `mmcv.ops` imports."""

__path__: list[str] = []
