name: complete_episodes
