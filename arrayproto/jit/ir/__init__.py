"""The pending graph: its nodes, the table of operations, and memory layouts."""
