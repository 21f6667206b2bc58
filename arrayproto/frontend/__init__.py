"""What works on whole programs: the decorator, the command line, reports and expressions."""
