"""What `AutoDevice` is made of: buffers that move, and the choice of where work runs."""
