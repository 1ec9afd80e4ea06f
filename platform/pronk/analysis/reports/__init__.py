"""A comparison as files: its charts and its HTML page."""
