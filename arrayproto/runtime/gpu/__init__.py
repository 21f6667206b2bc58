"""What all GPUs share: tiling, launching, stores in place, and for some, memory and fallback."""
