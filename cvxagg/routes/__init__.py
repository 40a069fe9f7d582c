"""The ways to the optimum, and the one certificate that judges them. docs/routes.md explains the method."""
