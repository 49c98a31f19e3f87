"""The command line: flags become settings, and settings go to a job."""
