"""The config: its schema, and how YAML files and overrides become one."""
