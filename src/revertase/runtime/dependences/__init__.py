"""Sets of inputs, as a derivative that finds a sparsity pattern builds them."""
