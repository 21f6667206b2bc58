"""The distributed backend: buffers in chunks, and a Dask task for each chunk of a step."""
