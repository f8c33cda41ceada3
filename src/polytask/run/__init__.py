"""Takes checked settings to a finished run folder."""
