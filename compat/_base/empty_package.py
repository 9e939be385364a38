"""An empty package, which stands for a missing library so that our submodules of it can import."""

__path__: list[str] = []
