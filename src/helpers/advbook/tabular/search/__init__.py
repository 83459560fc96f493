"""What every search shares: its state, the discrete moves open to it, and the projection onto valid rows."""
