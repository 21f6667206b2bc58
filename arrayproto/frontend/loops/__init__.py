"""Run the user's hot loops as native code, with the meaning that the interpreter gives them.

The interpreter passes one of the `sites` at the top of each iteration, and `tiers` decides when to
compile. `flattening` turns a nest of loops into a `graph` of statements, and `compiler` turns that
into LLVM text. An `activation` runs it, and hands any other statement back to the interpreter as
one of the `fragments`.
"""
