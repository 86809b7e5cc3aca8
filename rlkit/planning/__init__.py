"""The batch plan: arithmetic on the config, done before the first step and without torch."""
