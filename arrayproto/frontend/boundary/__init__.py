"""The boundary between the user's code and installed libraries.

A call across it passes real ndarrays, takes their writes back, and wraps the large arrays that come
out. `frontend/source` puts a site before each call, `callees` decides which calls cross, and
`visits` converts the arrays.
"""
