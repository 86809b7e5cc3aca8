name: truncate_episodes
