"""From YAML files and overrides to a checked, frozen `Config`."""
