"""The shape of a CPU's kernels, in any language.

`nest` says how a kernel's loops map onto vectors, and `values` analyses its body. `renderer` writes
the passes over each row, `sweep` the code for one tile of a pass, and `reductions` the
accumulators. They write through an `Emitter`, which a language completes with its own `Builder`
and `Lanes`.
"""
