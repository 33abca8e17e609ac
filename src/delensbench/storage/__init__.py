"""Checked Zarr stores on disk, S3 or HTTP, and the dask jobs that fill them. No physics."""
