"""The user's source, as the command line, a notebook and `accelerate` all see it.

`rewriting` changes its syntax tree, and `compiling` turns that into code. The other modules find
the source: of a module that is being imported, or of a function that already exists.
"""
