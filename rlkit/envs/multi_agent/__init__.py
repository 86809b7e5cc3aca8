"""PettingZoo envs, and which policy plays which agent."""
