"""From the command line and YAML to checked, typed settings."""
