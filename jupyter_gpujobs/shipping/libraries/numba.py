"""Numba's arrays on a GPU, which hold only an address."""

from .library import Library, stays

LIBRARY = Library(outgoing={"numba.cuda.cudadrv.devicearray.DeviceNDArrayBase": stays})
