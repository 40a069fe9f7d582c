"""What forecasters need of a blend: weights that move with time, and weights by group."""
