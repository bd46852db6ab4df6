"""Where designs are simulated: Ray, and what runs on its workers."""
