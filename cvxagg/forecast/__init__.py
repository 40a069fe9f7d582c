"""What forecasters need of a blend: several quantiles, weights that move with time, and weights by group."""
