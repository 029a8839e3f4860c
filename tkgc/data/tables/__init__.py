"""Reading and writing tables of facts."""
