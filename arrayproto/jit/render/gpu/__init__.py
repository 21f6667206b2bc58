"""The shape of a GPU's kernels, in any language."""
