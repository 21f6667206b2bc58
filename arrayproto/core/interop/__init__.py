"""What other libraries need of an array. None of them is imported on our account."""
