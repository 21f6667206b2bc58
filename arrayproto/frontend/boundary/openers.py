"""Whether sites are at work. This is apart from them so that starting needs no NumPy."""

# Sites do nothing while this is empty. It has an entry for each accelerated call under way, in any
# thread, and `WHOLE_PROGRAM` under the command line or in a notebook.
OPENERS: list[object] = []
WHOLE_PROGRAM = object()
