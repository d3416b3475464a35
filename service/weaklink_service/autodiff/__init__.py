"""Forward graph in, gradient graph out: a driver, and a table with a rule for each operator."""
