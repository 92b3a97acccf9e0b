"""gpuenv's interface is its command line and its file formats. These modules are internal."""

__version__ = "0.1.0"
