"""The Network of both front doors, and how it is put together."""
