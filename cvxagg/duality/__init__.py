"""What the optimality conditions say of a problem or a fit: its dual, multipliers, derivatives and ties."""
