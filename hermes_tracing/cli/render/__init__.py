"""Present answers on a terminal."""
