"""Other people's files, in and out: HEALPix FITS, npy, foreign Zarr, and their conventions."""
