"""What each command does, written once for every interface."""
