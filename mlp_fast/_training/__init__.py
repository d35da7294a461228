"""The loop over epochs, and what it records and shows."""
