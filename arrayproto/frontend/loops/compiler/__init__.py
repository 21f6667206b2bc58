"""Write the graph of a nest as LLVM text, for the types that its variables have.

`program` follows the types through the graph, and has `statements` write each node. Those evaluate
`expressions` to `values`, which the other modules operate on. Each of them may do one of two things
about a case that it does not cover. It raises `UnsupportedError`, and the interpreter always runs
that statement. Or it has the code `require` a condition, and the interpreter runs it if that fails.
"""
