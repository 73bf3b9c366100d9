"""The command line and what it runs. None of this ships as remote code."""
