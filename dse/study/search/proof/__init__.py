"""How much better than the trials any untried design could be: branch and bound over boxes of designs."""
