"""The array types, which put the interface of ndarray on top of a runtime."""
