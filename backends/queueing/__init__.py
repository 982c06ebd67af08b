"""Where the immediate backend's ops wait, and how they then run."""
