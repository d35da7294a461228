"""From the cells of any table to numbers and levels. Training fixes a reader for each column, as plain data."""
