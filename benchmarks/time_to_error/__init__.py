"""How soon each library reaches a given test error, rather than how long it takes over a step."""
