"""What the tensor solvers share: tensors to contract, and the search for their components."""
