"""The entry points `sweep`, `evolve`, `simulate` and `track`."""
