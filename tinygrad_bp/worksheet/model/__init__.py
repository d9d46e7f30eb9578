"""What the lines of a sheet mean, and their values at a point."""
