"""Sessions and their turns: which agent is running, who started it, and why."""
