"""The attributes, methods and operators of ndarray, which all array types share."""
