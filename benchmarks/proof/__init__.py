"""What a study can prove of its space, and how quickly."""
